"""PNG, BMP and JPEG: one B-scan a file."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files import orientation
from oct_despeckle.files.colour import to_grey
from oct_despeckle.files.volume import MOST_PIXELS_IN_A_SCAN, Volume


@dataclass(frozen=True)
class Header:
    palette: bool = False
    dpi: tuple[float, float] | None = None
    orientation: int = 1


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


def _orientation(image: Image.Image) -> int:
    exif = Image.Exif()  # `getexif` would decode a whole PNG
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):  # viewers pass over a broken Exif too
        exif.load(image.info.get("exif", b""))
    return exif.get(orientation.TAG, 1)


def peek(path: Path) -> tuple[int, ...]:
    with _open(path) as image:
        return image.size if orientation.is_sideways(_orientation(image)) else image.size[::-1]


def read(path: Path) -> list[Volume]:
    with _open(path) as image:
        if image.format == "PNG" and getattr(image, "n_frames", 1) > 1:
            raise InputError("an animated PNG, which is unsupported; save a TIFF stack, or a file for each scan")
        header = Header(image.mode == "P", image.info.get("dpi"), _orientation(image))
        if str(image.tile[0].args) in ("RGB;16B", "RGBA;16B", "LA;16B"):
            import imagecodecs  # Pillow would keep only the high bytes

            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            mode = {"P": "RGB", "CMYK": "RGB", "1": "L"}.get(image.mode)
            pixels = np.asarray(image.convert(mode) if mode else image)
    pixels = orientation.upright(pixels, header.orientation, has_channels=pixels.ndim == 3)
    grey, colour = to_grey(pixels) if pixels.ndim == 3 else (pixels, None)
    if header.palette and colour and colour.tinted is None:
        colour = None
    return [Volume(grey, usual_axes="dw", header=header, colour=colour)]


def _pixels(path: Path, volume: Volume) -> Array:
    is_png, count = path.suffix.lower() == ".png", volume.frames.shape[0] * volume.frames.shape[1]
    if count > 1:
        raise InputError(f"holds one scan, not {count}; give a folder and --format {path.suffix[1:].lower()}")
    array = volume.array if volume.header else volume.frames[0, 0]
    if array.dtype.kind != "u" or array.itemsize > (2 if is_png else 1):
        raise InputError(f"cannot hold {array.dtype} pixels without loss; use .tif or .nii, or pass --display")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not volume.colour:
        return array
    pixels = (volume.colour if is_png else replace(volume.colour, alpha=None)).expand(array)
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def write(path: Path, volume: Volume) -> None:
    pixels, header, suffix = _pixels(path, volume), volume.header or Header(), path.suffix.lower()
    if pixels.ndim == 3 and pixels.itemsize == 2:
        import imagecodecs

        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
        return
    options: dict[str, Any] = {"dpi": header.dpi} if header.dpi else {}
    if header.orientation in orientation.TURNS and suffix != ".bmp":  # BMP has no such tag, so it is written upright
        pixels = orientation.as_stored(pixels, header.orientation, has_channels=pixels.ndim == 3)
        options["exif"] = Image.Exif()
        options["exif"][orientation.TAG] = header.orientation
    image = Image.fromarray(pixels)
    if header.palette and pixels.ndim == 2 and suffix in (".png", ".bmp"):
        image = image.convert("P")
    # Speckle has no repeats to find, so run-length coding is both quicker and smaller than the default.
    image.save(path, compress_type=zlib.Z_RLE, quality=95, **options)
