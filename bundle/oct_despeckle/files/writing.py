"""From a volume to a file, or to a folder of one-scan files. Nothing appears until all of it is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.atomic import staged
from oct_despeckle.files.registry import WRITABLE, extension, load_format
from oct_despeckle.files.repeats import flattened
from oct_despeckle.files.volume import SERIES, Volume


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {one_line(error)}") from error


def _has_files(volume: Volume) -> bool:
    """Whether the array's first axis still runs over the files of a series."""
    return volume.format == SERIES and volume.array.ndim == 3 and len(volume.header) == len(volume.array)


def _converted(volume: Volume, name: str) -> Volume:
    """Real values and no header, for a format other than the volume's own."""
    rescales = [file.rescale for file in volume.header] if _has_files(volume) else [volume.rescale]
    array = volume.array
    if set(rescales) != {(1, 0)}:
        factors = np.array(rescales, np.result_type(array.dtype, np.float32))
        slope, intercept = factors.T.reshape(2, -1, *[1] * (array.ndim - 1))
        array = array * slope + intercept
    has_colours = volume.colour and volume.colour.tinted is not None and volume.axes.endswith("dw")
    colour = volume.colour if has_colours and array is volume.array else None
    return replace(volume, array=array, format=name, header=None, rescale=(1.0, 0.0), colour=colour)


def _write(path: Path, volume: Volume) -> None:
    name = WRITABLE.get(extension(path), "dicom")  # only DICOM goes without an extension
    if volume.format == SERIES and name == volume.header[0].format == "dicom":
        if len({file.rescale for file in volume.header}) > 1:
            raise InputError("its scans are each rescaled differently, which one DICOM file cannot say; give a folder")
        volume = replace(volume, format=name, header=[file.header for file in volume.header])
    load_format(name).write(path, volume if volume.format == name else _converted(volume, name))


def _scan_files(volume: Volume) -> Iterator[Volume]:
    if _has_files(volume) and volume.axes[0] in "sr":
        for file, scan in zip(volume.header, volume.array, strict=True):
            spacing = file.spacing if any(file.spacing) else volume.spacing[1:]
            yield replace(file, array=scan, axes=volume.axes[1:], spacing=spacing, derivation=volume.derivation)
        return
    volume = _converted(volume, "")
    spacing = volume.spacing_of("d"), volume.spacing_of("w")
    for index in np.ndindex(volume.frames.shape[:2]):
        yield replace(volume, array=volume.frames[index], axes="dw", spacing=spacing, affine=None, colour=None)


def write_volume(paths: Sequence[Path], volume: Volume) -> None:
    """To one file, or to one file for each scan in a single folder. The extension picks the format."""
    volume = flattened(volume.transposed(volume.stored_axes) if volume.stored_axes else volume)
    if not volume.header:
        volume = replace(volume, format="", colour=None)
    elif volume.colour and not volume.colour.fits(volume.array):
        volume = replace(volume, colour=None)
    with _blaming(paths[0] if len(paths) == 1 else paths[0].parent), staged(paths[0]) as stage:
        for path, part in zip(paths, [volume] if len(paths) == 1 else _scan_files(volume), strict=True):
            _write(stage.with_name(path.name), part)
