"""PNG, BMP and JPEG: one B-scan a file."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from oct_despeckle.errors import InputError
from oct_despeckle.files.colour import Channels, to_grey
from oct_despeckle.files.volume import MOST_PIXELS_IN_A_SCAN, Volume


@dataclass(frozen=True)
class Header:
    channels: Channels | None = None
    palette: bool = False
    dpi: tuple[float, float] | None = None


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(path, formats=("PNG", "BMP", "JPEG"))
        except Image.UnidentifiedImageError as error:
            raise InputError("not a PNG, BMP or JPEG image") from error
    with image:
        if image.width * image.height > MOST_PIXELS_IN_A_SCAN:
            raise InputError(f"too large: {image.height} x {image.width} is over {MOST_PIXELS_IN_A_SCAN:,} pixels")
        yield image


def peek(path: Path) -> tuple[int, ...]:
    with _open(path) as image:
        return image.height, image.width


def read(path: Path) -> list[Volume]:
    with _open(path) as image:
        palette, dpi = image.mode == "P", image.info.get("dpi")
        if str(image.tile[0].args) in ("RGB;16B", "RGBA;16B", "LA;16B"):
            import imagecodecs  # Pillow would keep only the high bytes

            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            mode = {"P": "RGB", "CMYK": "RGB", "1": "L"}.get(image.mode)
            pixels = np.asarray(image.convert(mode) if mode else image)
    grey, channels = to_grey(pixels) if pixels.ndim == 3 else (pixels, None)
    return [Volume(grey, usual_axes="dw", header=Header(None if palette else channels, palette, dpi))]


def write(path: Path, volume: Volume) -> None:
    is_png, header = path.suffix.lower() == ".png", volume.header or Header()
    array = volume.array if volume.header else volume.in_order("sdw").array
    if array.ndim > 2:
        raise InputError(f"holds one scan, not {len(array)}; give a folder and --format {path.suffix[1:].lower()}")
    if array.dtype.kind != "u" or array.itemsize > (2 if is_png else 1):
        raise InputError(f"cannot hold {array.dtype} pixels without loss; use .tif or .nii")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if header.channels:
        array = (header.channels if is_png else Channels(header.channels.copies, None)).expand(array).squeeze()
    if array.ndim == 3 and array.itemsize == 2:
        import imagecodecs

        path.write_bytes(imagecodecs.png_encode(array))
        return
    image = Image.fromarray(array)
    if header.palette and path.suffix.lower() in (".png", ".bmp"):
        image = image.convert("P")
    options: dict[str, Any] = {"dpi": header.dpi} if header.dpi else {}
    # Speckle has no repeats to find, so run-length coding is both quicker and smaller than the default.
    image.save(path, compress_type=zlib.Z_RLE, quality=95, **options)
