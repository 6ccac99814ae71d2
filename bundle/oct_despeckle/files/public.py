"""`oct_despeckle.read` and `oct_despeckle.write`."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from oct_despeckle.errors import InputError, check_number
from oct_despeckle.files.geometry import parse_spacing
from oct_despeckle.files.reading import blaming, read_volumes
from oct_despeckle.files.registry import DETACHED, WRITABLE, data_file_for, data_files, extension
from oct_despeckle.files.volume import ORDER, Volume, check_pixels
from oct_despeckle.files.writing import write_volume


def _files_of(path: Path) -> Sequence[Path]:
    if not path.is_dir():
        return [path]

    from oct_despeckle.cohort.discovery import discover  # only a folder needs it, and it is slow to import

    sources = discover(path, trust_names=True)
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} volumes or scans; read one of them")
    if sources[0].problem:
        raise InputError(sources[0].problem)
    return sources[0].paths


def read(
    path: str | PathLike[str],
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
) -> Volume:
    """Read a file of any supported format, or a folder with a file for each scan.

    Args:
        path: the file or folder.
        axes: as `--axes`, for a file whose axes cannot be told apart.
        spacing: millimetres between scans, in depth and in width, for a file that states none.
        series: which one to read, counting from 1, if the file holds several.

    Returns:
        A volume whose `array` is (scans, rows, columns) with depth down the rows, whatever the file's order. A lone
        B-scan has no first axis, and repeats add one in front. Its `axes` and `spacing` are in that order too.

    Raises:
        InputError: naming the file and the cause.
    """
    path, steps = Path(path), None if spacing is None else parse_spacing(spacing)
    volumes = read_volumes(_files_of(path), axes, spacing=steps)
    with blaming(path):
        if series is None and len(volumes) > 1:
            raise InputError(f"holds {len(volumes)} series; pass series=1 to {len(volumes)}")
        check_number("series", 1 if series is None else series, 1, len(volumes))
    volume = volumes[(series or 1) - 1]
    sources = tuple(file.absolute() for source in volume.sources for file in data_files(source))
    return replace(volume.transposed(ORDER), stored_axes=volume.axes, sources=sources)


def write(path: str | PathLike[str], volume: Volume, *, overwrite: bool = False) -> None:
    """Write a volume with as much of its geometry and header as the format can hold. The extension picks the format.

    Args:
        path: the file. Its folder is made if need be.
        volume: from `read` or `denoise`. `dataclasses.replace(volume, array=...)` gives it other pixels.
        overwrite: whether an existing file may be replaced. The one that the volume was read from never is.

    Raises:
        InputError: naming the file and the cause. Nothing has been written then.
    """
    path = Path(path)
    with blaming(path):
        if not isinstance(volume, Volume):
            raise InputError(f"needs a Volume, as `read` returns, not {type(volume).__name__}")
        if extension(path) not in WRITABLE:
            raise InputError(f"give a file name that ends in {' '.join(WRITABLE)}")
        if len(volume.axes) != volume.array.ndim:
            raise InputError(f"the volume's axes, {volume.axes!r}, do not fit its shape, {volume.array.shape}")
        check_pixels(volume.frames)
        for file in filter(Path.exists, [path, data_file_for(path)] if extension(path) in DETACHED else [path]):
            if any(source.exists() and file.samefile(source) for source in volume.sources):
                raise InputError("is the volume's input, and inputs are never overwritten")
            if not overwrite:
                raise InputError(f"{file.name} already exists; pass overwrite=True to replace it")
    write_volume([path], volume)
