"""TIFF, through tifffile: plain, BigTIFF, ImageJ and OME, compressed or not."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from oct_despeckle.errors import InputError
from oct_despeckle.files.colour import Channels, to_grey
from oct_despeckle.files.volume import ORDER, Volume, check_size

MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "nm": 1e-6, "inch": 25.4} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3
)
LOSSLESS = {"ADOBE_DEFLATE", "DEFLATE", "LZW", "PACKBITS", "ZSTD", "LZMA"}
#: ImageJ entries that describe the layout, which tifffile writes afresh.
LAYOUT = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack"}


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    channels: Channels | None
    options: dict[str, Any]


@contextmanager
def _strictly(path: Path) -> Iterator[Any]:
    """tifffile only logs a cut-off file, and hands back the pages that it found."""
    complaints, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.thread == thread and any(word in text for word in ("offset", "corrupt", "missing", "failed to")):
            complaints.append(text)
        return False

    logging.getLogger("tifffile").addFilter(note)
    try:
        with tifffile.TiffFile(path, _multifile=False) as file:
            yield file
    finally:
        logging.getLogger("tifffile").removeFilter(note)
    if complaints:
        raise InputError("truncated or damaged: some of its pages are missing")


def peek(path: Path) -> tuple[int, ...]:
    with _strictly(path) as file:
        page = file.pages.first
        return (page.imagelength, page.imagewidth) if len(file.series) == 1 and file.series[0].size == page.size else ()


def _spacing(file: Any) -> tuple[float | None, ...]:
    """(scan, row, column) in millimetres."""
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        sizes = [(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "ZYX"]
        return tuple(size * MILLIMETRES[unit] if size and unit in MILLIMETRES else None for size, unit in sizes)
    page, imagej = file.pages.first, file.imagej_metadata or {}
    # Dots per inch describe a print, not an eye.
    unit = MILLIMETRES.get(imagej.get("unit", "cm" if page.resolutionunit == tifffile.RESUNIT.CENTIMETER else ""))
    if unit is None:
        return None, None, None
    across, down = page.resolution
    return imagej.get("spacing", 0) * unit or None, unit / down if down else None, unit / across if across else None


def _options(file: Any, axes: str) -> dict[str, Any]:
    page = file.pages.first
    options = {"bigtiff": file.is_bigtiff, "resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if page.compression.name != "NONE":
        options["compression"] = page.compression if page.compression.name in LOSSLESS else "zlib"
    if page.photometric.name in ("PALETTE", "MINISWHITE"):
        options |= {"photometric": page.photometric, "colormap": page.colormap}
    if file.is_ome:
        return options | {"ome": False, "description": file.ome_metadata.encode(), "metadata": None}
    if file.is_imagej:
        kept = {key: value for key, value in file.imagej_metadata.items() if key not in LAYOUT}
        return options | {"imagej": True, "metadata": {**kept, "axes": axes}}
    return options | {"ome": False}


def read(path: Path) -> list[Volume]:
    with _strictly(path) as file:
        check_size((sum(series.size for series in file.series),))
        first = file.series[0]
        # Pages written one at a time come back as a series each.
        appended = len(file.series) > 1 and all(one.shape == first.keyframe.shape for one in file.series)
        if len(file.series) > 1 and not appended:
            raise InputError(f"holds {len(file.series)} images of different shapes; save each as its own file")
        array = np.stack([series.asarray() for series in file.series]) if appended else first.asarray()
        channels = None
        if first.axes.endswith("S"):
            array, channels = to_grey(array)
        elif first.axes[-3:] == "SYX" and not file.is_shaped:  # from an array, tifffile stores 3 or 4 scans this way
            array, channels = to_grey(np.moveaxis(array, -3, -1))
        header = Header(array.shape, channels, _options(file, first.axes))
        array = array.squeeze()
        spacing = (None, *_spacing(file))[-array.ndim :]
    return [Volume(array, usual_axes=ORDER[-array.ndim :], spacing=spacing, header=header)]


def _new_header(volume: Volume) -> Header:
    """ImageJ's flavour holds the spacing, where it has the dtype; OME's has all the others."""
    scan, down, across = (volume.spacing_of(letter) for letter in "sdw")
    axes = volume.axes.translate(str.maketrans(ORDER, "TZYX"))
    options: dict[str, Any] = {}
    if down and across and volume.array.dtype.name in ("uint8", "uint16", "float32"):
        metadata = {"axes": axes, "unit": "mm"} | ({"spacing": scan} if scan else {})
        options = {"imagej": True, "resolution": (1 / across, 1 / down), "metadata": metadata}
    elif any(volume.spacing):
        sizes = {f"PhysicalSize{axis}": 1000 * mm for axis, mm in zip("ZYX", (scan, down, across), strict=True) if mm}
        options = {"ome": True, "metadata": {"axes": axes, **sizes}}
    return Header(volume.array.shape, None, options)


def write(path: Path, volume: Volume) -> None:
    header = volume.header
    if not header or volume.array.size != np.prod(header.shape):
        volume = volume.in_order(ORDER)
        header = _new_header(volume)
    array = volume.array.reshape(header.shape)
    if header.channels:
        array = header.channels.expand(array)
    photometric = "rgb" if header.channels and header.channels.copies == 3 else "minisblack"
    planar = {"planarconfig": "contig"} if header.channels else {}
    tifffile.imwrite(path, array, **{"photometric": photometric, **planar, **header.options})
