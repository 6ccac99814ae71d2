"""Repeated frames of one place: laying them out on an axis of their own, and writing them or their mean back."""

from dataclasses import replace

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.files.geometry import with_step
from oct_despeckle.files.volume import SERIES, Volume


def grouped(volume: Volume, count: int) -> Volume:
    """Each `count` consecutive frames as the repeats of one scan."""
    check_number("repeat_count", count, 1, 1_000_000)
    repeats, frames = volume.frames.shape[:2]
    if "r" in volume.axes:
        passed_over = f"--repeat-count {count} is passed over: it has an axis of {repeats} repeats"
        return volume if count == repeats else volume.noting(passed_over)
    if frames % count:
        raise InputError(f"--repeat-count {count} does not divide its {frames} scan{'s' * (frames > 1)}")
    if count == 1:
        return volume
    at, step = volume.axes.index("s"), volume.spacing_of("s")
    shape = (*volume.array.shape[:at], frames // count, count, *volume.array.shape[at + 1 :])
    axes = volume.axes.replace("s", "sr")
    spacing = tuple(volume.spacing_of(letter) for letter in axes)
    volume = replace(volume, array=volume.array.reshape(shape), axes=axes, spacing=spacing, repeat_count=count)
    return with_step(volume, "s", step and step * count)  # the volume stays as long as its file says


def _without_repeats(volume: Volume, array: Array) -> Volume:
    axes = volume.axes.replace("r", "")
    return replace(volume, array=array, axes=axes, spacing=tuple(volume.spacing_of(letter) for letter in axes))


def flattened(volume: Volume) -> Volume:
    """Undoes `grouped`."""
    if volume.repeat_count == 1 or "sr" not in volume.axes:
        return volume
    at, shape, step = volume.axes.index("sr"), volume.array.shape, volume.spacing_of("s")
    flat = _without_repeats(volume, volume.array.reshape(*shape[:at], -1, *shape[at + 2 :]))
    return with_step(flat, "s", step / volume.repeat_count if step and volume.positions is None else None)


def combined(volume: Volume, scans: Array) -> Volume:
    """The volume with (scans, rows, columns) in place of its repeats. Each scan has its first frame's header."""
    at = volume.axes.index("r")
    first = (slice(None),) * at + (0,)
    single = _without_repeats(volume, volume.array[first])
    if volume.format == SERIES:
        single = replace(single, header=volume.header[:: volume.frames.shape[0]])
    if volume.repeat_count == 1 and at < 3:  # the file's geometry counted the repeats as space
        single = replace(single, affine=None)
    return replace(single, colour=None, positions=None, repeat_count=1).with_scans(scans[None])
