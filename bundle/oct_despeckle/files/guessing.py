"""The axes that an array's tissue shows: depth by its layers, and the scans by the eye's motion between them."""

from dataclasses import dataclass, replace

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.files.layers import Layers, find_layers, tissue

#: How many times stronger one axis's evidence must be than another's: to be chosen, and to overrule a format's custom.
CLEAR, OVERRULING = 1.6, 4.5
#: The evidence for an axis that is too short or too blank to show any.
UNMEASURED = 0.1
#: A side this short holds scans or repeats, never A-scans.
FEW_SCANS = 32
#: More repeats than this are never taken, and with fewer scans than that their motion cannot be measured.
MOST_REPEATS, FEWEST_MOVING = 16, 8
#: A volume seldom has more scans than A-scans. Its shape counts for at most this much.
MOST_SAY_OF_SHAPE = 5.0
#: In a still or motion-corrected eye, either lateral axis can jump up to 3.3 times as much as the other.
BEYOND_STILL = 4.0
#: Without motion, it takes sides of about 1 to 2 to tell scans from width.
OBLONG = 1.9
#: Motion is measured in a block of at most these scans, rows and columns from the middle of the volume.
BLOCK = (64, 1024, 64)


@dataclass(frozen=True)
class Guess:
    """`axes` is "" where nothing tells them apart.

    They are `is_shown` if the tissue itself supports them, and `is_thin` if they are only the format's custom, against
    some evidence.
    """

    axes: str
    is_shown: bool = False
    is_thin: bool = False


def _layers_in_slices(array: Array, axis: int) -> Layers:
    """Of the most clearly layered of a few slices. Blank and dim ones thus have no say."""
    slices = np.moveaxis(array, axis, 0)
    found = (find_layers(one) for one in slices[len(slices) // 8 :: len(slices) // 4 + 1])
    return max(found, key=lambda layers: max(layers.down / layers.across, layers.across / layers.down))


def _depth_evidence(array: Array) -> list[float]:
    """For each axis, the evidence for layers along it in the weaker of the two planes that hold it.

    Vessels and motion draw stripes in one plane, and only depth shows layers in both.
    """
    found: list[list[float]] = [[], [], []]
    for axis in range(3):
        rows, columns = (other for other in range(3) if other != axis)
        if (layers := _layers_in_slices(array, axis)) != Layers():
            found[rows].append(layers.down)
            found[columns].append(layers.across)
    return [min(planes, default=UNMEASURED) for planes in found]


def _jerk(block: Floats) -> float:
    """By how many pixels the step in depth from one slice to the next typically differs from the step before."""
    values = block[:, : block.shape[1] // 2 * 2]
    values = values[:, ::2] + values[:, 1::2]
    values = values[:, :-1] + values[:, 1:]
    slopes = np.gradient(values[1:] + values[:-1], axis=1)
    moved, weights = (np.nansum(one * slopes, axis=(1, 2)) for one in (values[1:] - values[:-1], slopes))
    steps = moved[weights > 0] / weights[weights > 0]
    return float(np.median(np.abs(np.diff(steps)))) if len(steps) >= FEWEST_MOVING - 1 else np.nan


def _motion(scans: Array) -> float:
    """How many times more the retina jumps along the first axis than along the last, or 1 if that cannot be told."""
    if min(scans.shape) < FEWEST_MOVING:
        return 1.0
    starts = [max(side - most, 0) // 2 for side, most in zip(scans.shape, BLOCK, strict=True)]
    block = scans[tuple(slice(start, start + most) for start, most in zip(starts, BLOCK, strict=True))]
    block = tissue(block.reshape(-1, block.shape[-1])).reshape(block.shape)
    return float(np.nan_to_num((_jerk(block) + 1e-9) / (_jerk(block.T) + 1e-9), nan=1))


def _is_scans_first(motion: float, oblong: float) -> bool:
    """Whether the first axis clearly counts the scans. It jumps `motion` times more, and is `oblong` times shorter."""
    if 1 / BEYOND_STILL < motion < BEYOND_STILL:
        return oblong > OBLONG or motion * oblong > BEYOND_STILL  # or two weak signs that agree
    return motion * min(max(oblong**2, 1 / MOST_SAY_OF_SHAPE), MOST_SAY_OF_SHAPE) > CLEAR


def _with_scan_axis(array: Array, depth: int, usual: str) -> Guess:
    first, last = (axis for axis in range(3) if axis != depth)
    as_is = "".join({depth: "d", first: "s", last: "w"}[axis] for axis in range(3))
    swapped = as_is.translate(str.maketrans("sw", "ws"))
    sides = array.shape[first], array.shape[last]
    if min(sides) < FEW_SCANS <= max(sides):
        return Guess(as_is if sides[0] < sides[1] else swapped, True)
    motion = _motion(array.transpose(first, depth, last))
    oblong = sides[1] / sides[0]
    shown = as_is if _is_scans_first(motion, oblong) else swapped if _is_scans_first(1 / motion, 1 / oblong) else ""
    if usual not in (as_is, swapped):
        return Guess(shown, bool(shown))
    if shown and shown != usual and (motion if shown == as_is else 1 / motion) > OVERRULING:
        return Guess(shown, True)
    return Guess(usual, shown == usual, is_thin=shown not in (usual, ""))


def _guess_3d(array: Array, usual: str) -> Guess:
    evidence = _depth_evidence(array)
    depth = int(np.argmax(evidence))
    margin = evidence[depth] / sorted(evidence)[1]
    if usual and usual[depth] != "d":
        against = evidence[depth] / evidence[usual.index("d")]
        if margin < CLEAR or against < CLEAR**2:
            return Guess(usual, is_thin=against > CLEAR)
    return _with_scan_axis(array, depth, usual) if margin > CLEAR else Guess(usual)


def _guess_2d(array: Array, usual: str) -> Guess:
    """A steep retina can look as if it lay on its side, but its bright band still crosses every column."""
    axes = usual or "dw"
    layers = find_layers(array if axes == "dw" else array.T)
    if layers.down > CLEAR * layers.across:
        return Guess(axes, True)
    against = layers.across / layers.down
    if against > (OVERRULING if usual else CLEAR) and layers.band_across > layers.band:
        return Guess(axes[::-1], True)
    return Guess(usual, is_thin=against > CLEAR)


def guess_axes(array: Array, usual: str) -> Guess:
    """The axes that the data shows, or the `usual` ones where it does not clearly say otherwise."""
    if array.ndim == 2:
        return _guess_2d(array, usual)
    if array.ndim == 3:
        return _guess_3d(array, usual)
    repeat = usual.index("r") if usual else 3
    if array.shape[repeat] > max(min(array.shape), MOST_REPEATS):
        repeat, usual = int(np.argmin(array.shape)), ""
    rest = _guess_3d(np.moveaxis(array, repeat, 0)[0], usual.replace("r", ""))
    return replace(rest, axes=rest.axes and rest.axes[:repeat] + "r" + rest.axes[repeat:])
