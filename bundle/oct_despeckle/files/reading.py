"""From a file, or a series of one-scan files, to oriented volumes. Every error names the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.axes import has_no_layers, orient
from oct_despeckle.files.registry import FORMATS, format_of, load_format
from oct_despeckle.files.volume import NotBScans, Volume, check_pixels, check_size

SERIES = "series"


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong inside becomes one line that starts with `path`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except ImportError as error:
        raise InputError(f"{path}: this format needs the `vendors` extra ({one_line(error)})") from error
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in memory") from error
    except Exception as error:  # each library has its own kinds for a broken file
        is_system = isinstance(error, OSError) and error.errno is not None
        cause = one_line(error) if is_system else f"truncated or damaged ({one_line(error)})"
        raise InputError(f"{path}: {cause}") from error


def read_file(path: Path) -> list[Volume]:
    with blaming(path):
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if not (name := format_of(path)):
            raise InputError(f"unknown kind of file; the known ones are {' '.join(FORMATS)}")
        volumes = [replace(volume, format=name) for volume in load_format(name).read(path)]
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
    spacing = (None, *first.spacing) if first.spacing else ()
    if first.format == "dicom":
        spacing = load_format("dicom").series_spacing(first.header, files[1].header)
    axes = first.axes and "s" + first.axes
    return replace(first, array=array, axes=axes, usual_axes="sdw", spacing=spacing, format=SERIES, header=files)


def _is_label_map(array: Array) -> bool:
    """A few values in large even areas. A constant image is not one."""
    sample = array[tuple(slice(None, None, max(1, side // 32)) for side in array.shape[:-1])]
    if not 1 < len(np.unique(sample[..., :: max(1, sample.shape[-1] // 256)])) <= 32:
        return False
    axis = int(np.argmax(array.shape))
    lines = np.moveaxis(array, axis, -1)
    lines = lines[tuple(slice(None, None, max(1, side // 32)) for side in lines.shape[:-1])]
    return bool((lines[..., 1:] == lines[..., :-1]).mean() > 0.85)


def read_volumes(paths: Sequence[Path], axes: str | None = None, *, in_tree: bool = False) -> list[Volume]:
    """The B-scan series in one file, or the one that several one-scan files make up.

    A lone image without layers is taken for a fundus picture when it was only found `in_tree`, not asked for by name.
    """
    found = read_file(paths[0]) if len(paths) == 1 else [read_series(paths)]
    with blaming(paths[0] if len(paths) == 1 else paths[0].parent):
        if any(not volume.array.size for volume in found):
            raise InputError("holds no pixels")
        scans = [volume for volume in found if volume.array.ndim < 2 or not _is_label_map(volume.array)]
        if not scans:
            raise NotBScans("a label map, not B-scans")
        if in_tree and not scans[0].axes and scans[0].array.ndim == 2 and has_no_layers(scans[0].array):
            raise NotBScans("an image without layers, not a B-scan")
        if in_tree and (scans[0].axes or scans[0].format in (SERIES, "pictures")):
            axes = None  # in a mixed tree they are meant for the files that do not say
        volumes = [orient(volume, axes) for volume in scans]
        for volume in volumes:
            check_pixels(volume.scans)
        return volumes
