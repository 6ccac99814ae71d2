"""How far apart pixels and scans are: what a file states, what the user adds, and what stays unknown."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import Spacing, Volume

#: The length of each unit, under the names that files give it.
MILLIMETRES = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1000.0),
    **dict.fromkeys(("cm", "centimeter", "centimeters"), 10.0),
    **dict.fromkeys(("mm", "millimeter", "millimeters", "millimetre", "millimetres"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns", "micrometer", "micrometers"), 1e-3),
    **dict.fromkeys(("micrometre", "micrometres"), 1e-3),
    "nm": 1e-6,
    "inch": 25.4,
}
#: How far a scan may lie from an even grid, in gaps. Rounding stays below this, and a missing scan goes above.
UNEVEN = 0.2
#: Spacings that differ by less than this share are the same figure, rounded differently.
SAME_SPACING = 0.01
AXIS_NAMES = {"s": "between scans", "d": "in depth", "w": "in width"}


def parse_spacing(spacing: Sequence[float]) -> tuple[float, ...]:
    """Millimetres between scans, in depth and in width."""
    try:
        steps = () if isinstance(spacing, str) else tuple(float(step) for step in spacing)
    except (TypeError, ValueError):
        steps = ()
    if len(steps) != 3 or not all(0 < step < math.inf for step in steps):
        raise InputError(f"spacing must be three millimetre figures above 0 (scan, depth, width), not {spacing!r}")
    return steps


def stated_spacing(steps: Sequence[float], units: Sequence[float]) -> Spacing:
    """For formats that must hold a figure for each axis, and hold 1 for want of any. `units` are in millimetres."""
    if all(step == 1 for step in steps):
        return (None,) * len(steps)
    lengths = (float(step) * float(unit) for step, unit in zip(steps, units, strict=True))
    return tuple(length if length > 0 and length != 1 else None for length in lengths)


def same_spacing(one: Spacing, other: Spacing) -> bool:
    return len(one) == len(other) and np.allclose([step or 0 for step in one], [step or 0 for step in other], atol=0)


def with_step(volume: Volume, letter: str, step: float | None) -> Volume:
    steps = (step if axis == letter else volume.spacing_of(axis) for axis in volume.axes)
    return replace(volume, spacing=tuple(steps))


def unevenness(positions: Array) -> str:
    """A note if scans at these (scans, coordinates) are not evenly spaced, and otherwise ""."""
    if len(positions) < 3:
        return ""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    off_grid = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(positions)), axis=1)
    if off_grid.max() <= UNEVEN * gaps.mean():
        return ""
    return f"the scans are unevenly spaced, from {gaps.min():.3g} to {gaps.max():.3g} mm apart"


def place_scans(volume: Volume) -> Volume:
    """The spacing between scans that their positions show. That beats any single figure in the header."""
    if volume.positions is None or "s" not in volume.axes or not np.ptp(volume.positions, axis=0).any():
        return volume
    places = volume.positions[:: volume.repeat_count if "r" in volume.axes else 1]
    if note := unevenness(places):
        return with_step(volume, "s", None).noting(f"{note}, so the spacing between them is unknown")
    return with_step(volume, "s", float(np.linalg.norm(places[-1] - places[0])) / max(len(places) - 1, 1) or None)


def add_spacing(volume: Volume, spacing: Sequence[float]) -> Volume:
    """The user's `spacing` along each axis for which the file states none."""
    for letter, given in zip("sdw", parse_spacing(spacing), strict=True):
        stated = volume.spacing_of(letter)
        if stated is None:
            volume = with_step(volume, letter, given)
        elif not math.isclose(stated, given, rel_tol=SAME_SPACING):
            volume = volume.noting(f"--spacing is passed over {AXIS_NAMES[letter]}: the file states {stated:.4g} mm")
    return volume


def affine_of(volume: Volume) -> Array:
    """The volume's affine, or else a diagonal one, stretched to its spacing wherever that is known."""
    affine = np.eye(4) if volume.affine is None else volume.affine.copy()
    for axis, step in enumerate(volume.spacing[:3]):
        if step:
            affine[:3, axis] *= step / np.linalg.norm(affine[:3, axis])
    return affine


def is_spacing_whole(volume: Volume) -> bool:
    return all(volume.spacing_of(letter) for letter in volume.axes if letter != "r")
