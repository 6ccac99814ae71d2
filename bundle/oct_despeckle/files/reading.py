"""From a file, or a series of one-scan files, to oriented volumes. Every error names the file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.axes import orient, parse_axes
from oct_despeckle.files.content import what_else
from oct_despeckle.files.geometry import add_spacing, place_scans
from oct_despeckle.files.panels import find_panel
from oct_despeckle.files.registry import FORMATS, PAGED, format_of, load_format
from oct_despeckle.files.repeats import grouped
from oct_despeckle.files.volume import ORDER, SERIES, NotBScans, Volume, check_pixels, check_size

#: The libraries that have no build for the newest Python, by the modules that they bring, and how to get each.
EXTRA = "with oct-despeckle's `vendors` extra"
LIBRARIES = {
    "gdcm": ("python-gdcm", "where oct-despeckle installs it"),
    "h5py": ("h5py", EXTRA),
    "eyepy": ("eyepy", EXTRA),
    "oct_converter": ("oct-converter", EXTRA),
}

# Python complains of oct-converter's source whenever it compiles it, which would break a one-line error.
warnings.filterwarnings("ignore", "'return' in a 'finally' block", SyntaxWarning)


def _missing(error: ImportError) -> str:
    if found := LIBRARIES.get((error.name or "").partition(".")[0]):
        return "needs {}, which is not installed and has no build for Python 3.15; use Python 3.14, {}".format(*found)
    return f"needs a library that cannot be loaded ({one_line(error)})"


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong inside becomes one line that starts with `path`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except ImportError as error:
        raise InputError(f"{path}: {_missing(error)}") from error
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in memory") from error
    except Exception as error:  # each library has its own kinds for a broken file
        is_system = isinstance(error, OSError) and error.errno is not None
        cause = one_line(error) if is_system else f"truncated or damaged ({one_line(error)})"
        raise InputError(f"{path}: {cause}") from error


def _real(volume: Volume) -> Volume:
    """Complex values are the field that was measured, and their magnitude is a linear amplitude."""
    if not np.iscomplexobj(volume.array):
        return volume
    return replace(volume, array=np.abs(volume.array), scale="linear").noting("complex values became their magnitude")


def read_file(path: Path) -> list[Volume]:
    with blaming(path):
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if not (name := format_of(path)):
            raise InputError(f"unknown kind of file; the known ones are {' '.join(FORMATS)}")
        volumes = [_real(replace(volume, format=name)) for volume in load_format(name).read(path)]
        for volume in volumes:
            if volume.array.dtype.kind == "b":
                raise NotBScans("a mask, not B-scans")
            if volume.array.dtype.kind not in "uif":
                raise InputError(f"pixels must be integers or floats, not {volume.array.dtype}")
        return volumes


def read_series(paths: Sequence[Path]) -> Volume:
    """The header of the result lists each file's own, without its pixels."""
    files: list[Volume] = []
    for index, path in enumerate(paths):
        scan = read_file(path)[0]
        with blaming(path):
            if not files:
                check_size((len(paths), *scan.array.shape))
                array = np.empty((len(paths), *scan.array.shape), scan.array.dtype)
            if (scan.array.shape, scan.array.dtype) != (array.shape[1:], array.dtype):
                raise InputError(f"is {scan.array.dtype} {scan.array.shape}, unlike the other scans in its folder")
        array[index] = scan.array
        files.append(replace(scan, array=np.empty(0)))
    first = files[0]
    apart = load_format("dicom").scan_spacing(first.header) if first.format == "dicom" else None
    positions = [file.positions for file in files if file.positions is not None]
    return replace(
        first,
        array=array,
        axes=first.axes and "s" + first.axes,
        usual_axes="sdw",
        spacing=(apart, *first.spacing) if first.spacing else (),
        format=SERIES,
        header=files,
        colour=None,
        positions=np.concatenate(positions) if len(positions) == len(files) else None,
    )


def _with_panel(volume: Volume) -> Volume:
    if volume.axes or volume.format not in PAGED or not (panel := find_panel(volume.array)):
        return volume
    rows, columns = (f"{side.start} to {side.stop - 1}" for side in panel)
    return replace(volume, panel=panel).noting(f"only the scan's panel is processed: rows {rows}, columns {columns}")


def _only_scans(found: list[Volume], axes: str | None) -> list[Volume]:
    """Leaves out what a file holds beside its B-scans."""
    for volume in found:
        if not volume.array.size:
            raise InputError("holds no pixels")
        if not 2 <= volume.array.ndim <= len(ORDER):
            raise InputError(f"has shape {volume.array.shape}, and scans have 2 to 4 axes")
    found = [_with_panel(volume) for volume in found]
    named = len(parse_axes(axes)) if axes and len(found) == 1 else 0
    largest = max(volume.array.size for volume in found)
    reasons = [
        what_else(volume, trust_axes=named == volume.array.ndim, among_others=volume.array.size < largest)
        for volume in found
    ]
    if all(reasons):
        raise NotBScans(reasons[0])
    notes = [f"a variable is left out: {reason}" for reason in reasons if reason]
    return [volume.noting(*notes) for volume, reason in zip(found, reasons, strict=True) if not reason]


def _with_repeats(volume: Volume, count: int | None, own_repeats: bool) -> Volume:
    stated, volume = volume.repeat_count, replace(volume, repeat_count=1)
    if stated == 1:
        return volume if count is None else grouped(volume, count)
    if count is None and not own_repeats:
        return volume.noting(f"it has {stated} repeats of each scan, which --repeats combine would average")
    if count not in (None, stated):
        volume = volume.noting(f"--repeat-count {count} is passed over: the file states {stated}")
    return grouped(volume, stated)


def read_volumes(
    paths: Sequence[Path],
    axes: str | None = None,
    *,
    spacing: Sequence[float] | None = None,
    repeat_count: int | None = None,
    own_repeats: bool = False,
) -> list[Volume]:
    """The B-scan series in one file, or the one that several one-scan files make up.

    `axes`, `spacing` and `repeat_count` are the user's, and serve where the file does not state its own. With
    `repeat_count` or `own_repeats`, consecutive frames of one place are laid out on an axis of repeats.
    """
    found = read_file(paths[0]) if len(paths) == 1 else [read_series(paths)]
    volumes = []
    with blaming(paths[0] if len(paths) == 1 else paths[0].parent):
        for volume in _only_scans(found, axes):
            volume = place_scans(_with_repeats(orient(volume, axes), repeat_count, own_repeats))
            check_pixels(volume.scans)
            volumes.append(replace(add_spacing(volume, spacing) if spacing else volume, sources=tuple(paths)))
    return volumes
