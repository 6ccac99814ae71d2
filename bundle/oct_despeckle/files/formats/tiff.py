"""TIFF, through tifffile: plain, BigTIFF, ImageJ and OME, compressed or not."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files import orientation
from oct_despeckle.files.colour import to_grey
from oct_despeckle.files.geometry import MILLIMETRES, is_spacing_whole, same_spacing
from oct_despeckle.files.registry import extension
from oct_despeckle.files.volume import ORDER, Spacing, Volume, check_size

LOSSLESS = {"ADOBE_DEFLATE", "DEFLATE", "LZW", "PACKBITS", "ZSTD", "LZMA"}
#: ImageJ entries that describe the layout, which tifffile writes afresh.
LAYOUT = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack"}


@dataclass(frozen=True)
class Header:
    """`options` are tifffile's, and hold for pixels of this upright shape, this dtype and this spacing."""

    shape: tuple[int, ...]
    options: dict[str, Any]
    dtype: str = ""
    spacing: Spacing = ()
    orientation: int = 1
    white_is_zero: bool = False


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


def _series(file: Any) -> list[Any]:
    """Without the thumbnails, which a file marks as reduced copies of another image."""
    return [series for series in file.series if not series.keyframe.is_reduced] or file.series


def _page(file: Any) -> Any:
    return _series(file)[0].keyframe


def _orientation(file: Any) -> int:
    return int(_page(file).tags.valueof(orientation.TAG, 1))


def peek(path: Path) -> tuple[int, ...]:
    with _strictly(path) as file:
        page, series = _page(file), _series(file)
        size = (page.imagelength, page.imagewidth)[:: -1 if orientation.is_sideways(_orientation(file)) else 1]
        return size if len(series) == 1 and series[0].size == page.size else ()


def _spacing(file: Any) -> Spacing:
    """(scan, row, column) in millimetres."""
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        sizes = [(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "ZYX"]
        return tuple(size * MILLIMETRES[unit] if size and unit in MILLIMETRES else None for size, unit in sizes)
    page, imagej = _page(file), file.imagej_metadata or {}
    # Dots per inch describe a print, not an eye.
    unit = imagej.get("unit", "cm" if page.resolutionunit == tifffile.RESUNIT.CENTIMETER else "")
    units = (imagej.get("zunit", unit), imagej.get("yunit", unit), unit)
    steps = (imagej.get("spacing", 0), *(1 / per_unit if per_unit else 0 for per_unit in page.resolution[::-1]))
    return tuple(step * MILLIMETRES.get(name, 0) or None for step, name in zip(steps, units, strict=True))


def _own_ome(text: str) -> bytes:
    """Without the UUID and file name of the input, which Bio-Formats would follow and show instead."""
    text = re.sub(r"<(\w+:)?UUID\b[^>]*?(/>|>[^<]*</[^>]*>)", "", text)
    return re.sub(r"""\sUUID\s*=\s*("[^"]*"|'[^']*')""", "", text).encode()


def _options(file: Any, axes: str) -> dict[str, Any]:
    page = _page(file)
    options = {"bigtiff": file.is_bigtiff, "resolution": page.resolution, "resolutionunit": page.resolutionunit}
    # These are plain numbers, without names, in a file that leaves their tags out.
    if page.compression != tifffile.COMPRESSION.NONE:
        options["compression"] = page.compression if page.compression.name in LOSSLESS else "zlib"
    if "PhotometricInterpretation" in page.tags and page.photometric.name in ("PALETTE", "MINISWHITE"):
        options |= {"photometric": page.photometric, "colormap": page.colormap}
    if file.is_ome:
        return options | {"ome": False, "description": _own_ome(file.ome_metadata), "metadata": None}
    if file.is_imagej:
        kept = {key: value for key, value in file.imagej_metadata.items() if key not in LAYOUT}
        return options | {"imagej": True, "metadata": {**kept, "axes": axes}}
    return options | {"ome": False}


def _pixels(file: Any) -> tuple[Array, bool]:
    """All pages, and whether the last axis is colour."""
    images = _series(file)
    check_size((sum(series.size for series in images),))
    first = images[0]
    # Pages written one at a time come back as a series each.
    appended = len(images) > 1 and all(one.shape == first.keyframe.shape for one in images)
    if len(images) > 1 and not appended:
        raise InputError(f"holds {len(images)} images of different shapes; save each as its own file")
    array = np.stack([series.asarray() for series in images]) if appended else first.asarray()
    if first.axes[-3:] == "SYX" and not file.is_shaped:  # from an array, tifffile stores 3 or 4 scans this way
        return np.moveaxis(array, -3, -1), True
    return array, first.axes.endswith("S")


def read(path: Path) -> list[Volume]:
    with _strictly(path) as file:
        array, has_channels = _pixels(file)
        turn, options = _orientation(file), _options(file, _series(file)[0].axes)
        scan, *in_plane = _spacing(file)
    array = orientation.upright(array, turn, has_channels=has_channels)
    array, colour = to_grey(array) if has_channels else (array, None)
    # ImageJ says MINISWHITE of an inverting lookup table, and leaves the values as they were.
    is_negative = options.get("photometric") == tifffile.PHOTOMETRIC.MINISWHITE and "imagej" not in options
    white_is_zero = is_negative and array.dtype.kind == "u"
    shape, array = array.shape, (~array if white_is_zero else array).squeeze()
    spacing = (None, scan, *in_plane[:: -1 if orientation.is_sideways(turn) else 1])[-array.ndim :]
    header = Header(shape, options, array.dtype.name, spacing, turn, white_is_zero)
    return [Volume(array, usual_axes=ORDER[-array.ndim :], spacing=spacing, header=header, colour=colour)]


def _new_header(path: Path, volume: Volume) -> Header:
    """ImageJ's flavour holds the spacing, where it has the dtype; OME's has all the others."""
    scan, down, across = (volume.spacing_of(letter) for letter in "sdw")
    axes = volume.axes.translate(str.maketrans(ORDER, "TZYX")) + ("S" if volume.colour else "")
    is_ome = extension(path).startswith(".ome")
    # ImageJ would take a missing distance between scans for 1 mm.
    suits_imagej = is_spacing_whole(volume) and volume.array.dtype.name in ("uint8", "uint16", "float32")
    options: dict[str, Any] = {}
    if down and across and suits_imagej and not (is_ome or volume.colour):
        metadata = {"axes": axes, "unit": "mm"} | ({"spacing": scan} if scan else {})
        options = {"imagej": True, "resolution": (1 / across, 1 / down), "metadata": metadata}
    elif is_ome or any(volume.spacing):
        sizes = {f"PhysicalSize{axis}": 1000 * mm for axis, mm in zip("ZYX", (scan, down, across), strict=True) if mm}
        options = {"ome": True, "metadata": {"axes": axes, **sizes}}
    return Header(volume.array.shape, options)


def _still_fits(header: Header, volume: Volume) -> bool:
    sides = tuple(side for side in header.shape if side > 1)
    same_pixels = (sides, header.dtype) == (volume.array.shape, volume.array.dtype.name)
    return same_pixels and same_spacing(header.spacing, volume.spacing)


def write(path: Path, volume: Volume) -> None:
    header = volume.header
    if not header or not _still_fits(header, volume):
        upright = volume.transposed(ORDER)
        volume = upright if upright.axes == volume.axes else replace(upright, colour=None)
        header = _new_header(path, volume)
    array, colour = volume.array.reshape(header.shape), volume.colour
    array = ~array if header.white_is_zero else array
    options: dict[str, Any] = {"photometric": "rgb" if colour and colour.copies == 3 else "minisblack"}
    if colour:
        array, options["planarconfig"] = colour.expand(array), "contig"
    if header.orientation in orientation.TURNS:
        array = orientation.as_stored(array, header.orientation, has_channels=bool(colour))
        options["extratags"] = [(orientation.TAG, "H", 1, header.orientation, False)]
    tifffile.imwrite(path, array, **options | header.options)
