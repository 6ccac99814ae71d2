"""From a volume to a file, or to a folder of one-scan files. Nothing appears until all of it is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.atomic import staged
from oct_despeckle.files.reading import SERIES
from oct_despeckle.files.registry import WRITABLE, extension, load_format
from oct_despeckle.files.volume import Volume


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {one_line(error)}") from error


def _write(path: Path, volume: Volume) -> None:
    name = WRITABLE.get(extension(path), "dicom")  # only DICOM goes without an extension
    if volume.format == SERIES and name == volume.header[0].format == "dicom":
        volume = replace(volume, format=name, header=[scan.header for scan in volume.header])
    if volume.format != name:
        slope, intercept = volume.rescale
        array = volume.array
        if volume.rescale != (1, 0):
            array = array.astype(np.result_type(array.dtype, np.float32)) * slope + intercept
        volume = replace(volume, array=array, format=name, header=None, rescale=(1.0, 0.0))
    load_format(name).write(path, volume)


def _scan_files(volume: Volume) -> Iterator[Volume]:
    if volume.format == SERIES and volume.axes[0] == "s":
        for header, scan in zip(volume.header, volume.array, strict=True):
            yield replace(header, array=scan, axes=volume.axes[1:], derivation=volume.derivation)
        return
    spacing = volume.spacing_of("d"), volume.spacing_of("w")
    for repeat in volume.scans:
        for scan in repeat:
            yield replace(volume, array=scan, axes="dw", spacing=spacing, format="", header=None, affine=None)


def write_volume(paths: Sequence[Path], volume: Volume) -> None:
    """To one file, or to one file for each scan in a single folder. The extension picks the format."""
    with _blaming(paths[0] if len(paths) == 1 else paths[0].parent), staged(paths[0]) as stage:
        for path, part in zip(paths, [volume] if len(paths) == 1 else _scan_files(volume), strict=True):
            _write(stage.with_name(path.name), part)
