"""Pixels that hold no measurement: fill values, bars and borders. They are NaN in every statistic."""

import numpy as np
from scipy.ndimage import binary_opening

from oct_despeckle.arrays import Array, Floats

#: About this many rows and columns stand for a scan, which keeps the usual answer, "none", cheap.
SAMPLED_LINES = 48
#: Noise does not repeat one value this many times in a row.
SHORTEST_RUN = 12
#: JPEG leaves a white border uneven by up to this share of the scan's range.
RINGING = 0.2
#: How many pixels the blur of a resampled border reaches into the scan.
SOFT_EDGE = 2
#: A border ends in a step of this share of the range. White needs more, as saturated tissue has steep sides too.
LEAST_STEP, LEAST_STEP_FROM_WHITE = 0.04, 0.4
#: Different fill values in one scan. A limit keeps a heavy tail from being peeled away value by value.
MOST_MARKERS = 3


def _sample(values: Floats) -> Floats:
    rows, columns = values.shape
    sample = values[:: max(rows // SAMPLED_LINES, 1), :: max(columns // SAMPLED_LINES, 1)]
    return np.sort(sample[~np.isnan(sample)]).astype(np.float64)


def _stands_apart(value: float, others: Floats, sample: Floats) -> bool:
    """Whether `value` is further from all `others` than twice the span of most of the `sample`."""
    low, high = float(np.nanmin(others)), float(np.nanmax(others))
    gap, span = (low - value, sample[len(sample) * 9 // 10] - low) if value < low else (value - high, high - sample[0])
    return bool(gap > 2 * span > 0)


def _marker(values: Floats, sample: Floats) -> Array | None:
    """Where the scan holds a value far from all its others, such as -9999. Lone bright ones are hot pixels."""
    for value in (float(np.nanmin(values)), float(np.nanmax(values))):
        rest = sample[sample != value]
        if len(rest) < SAMPLED_LINES or not _stands_apart(value, rest, rest):
            continue
        marked = values == value
        touching = (marked[:, 1:] & marked[:, :-1]).any() or (marked[1:] & marked[:-1]).any()
        if (touching or value < 0) and _stands_apart(value, values[~marked], rest):
            return marked
    return None


def _from_each_side(image: Array) -> list[Array]:
    """Views of the image whose first row is its top, bottom, left and right edge."""
    return [image, image[::-1], image.T, image.T[::-1]]


def _run_values(edge: Floats) -> set[float]:
    starts = np.flatnonzero(np.concatenate([[True], edge[1:] != edge[:-1], [True]]))
    return set(edge[starts[:-1][np.diff(starts) >= SHORTEST_RUN]].tolist())


def _depths(side: Floats, value: float, tolerance: float) -> Array:
    """How many pixels at the top of each column have the value."""
    other = ~(np.abs(side - value) <= tolerance)
    return np.where(other.any(axis=0), other.argmax(axis=0), len(side))


def _edge_of_run(side: Floats, value: float, tolerance: float) -> tuple[float, float, float]:
    """For runs of `value` from this side: the share of one depth, and the step at their end and a little further."""
    lines = side[:, :: max(side.shape[1] // SAMPLED_LINES, 1)]
    lines = lines[:, lines[0] == value]
    depths = _depths(lines, value, tolerance)
    ended = np.flatnonzero(depths + SOFT_EDGE < len(lines))
    if len(ended) < 3:
        return 0.0, 0.0, 0.0
    steps = np.abs(lines[depths[ended] + [[0], [SOFT_EDGE]], ended] - value)
    first, further = np.sort(np.nan_to_num(steps))[:, len(ended) // 2]
    return float(np.mean(depths[ended] == depths[ended].min())), float(first), float(further)


def _white_depths(side: Floats, value: float, span: float) -> Array | None:
    """A bar is exact. A slanted border has usually been resampled or compressed, which frays its edge."""
    straight, step, _ = _edge_of_run(side, value, 0)
    if straight > 0.5 and step > LEAST_STEP_FROM_WHITE * span:
        return _depths(side, value, 0)
    _, step, further = _edge_of_run(side, value, RINGING * span)
    if further <= LEAST_STEP_FROM_WHITE * span:
        return None
    depths = _depths(side, value, RINGING * span)
    return depths + SOFT_EDGE * (depths > 0) if step < 0.8 * further else depths


def _border_depths(side: Floats, value: float, rest: Floats) -> Array | None:
    """How far a border of `value` reaches into each column, or None if that is where the scan itself clips."""
    low, high = rest[len(rest) // 100], rest[len(rest) * 99 // 100]
    if value >= high:
        return _white_depths(side, value, high - low)
    # With few grey levels, neighbouring ones must not pass for a step.
    least_step = max(LEAST_STEP * (high - low), 2 * np.diff(np.unique(rest)[:2]).sum())
    if low - least_step < value <= rest[0]:  # black is also what empty space clips to, but never along a straight line
        is_border = bool((side[0] == value).all()) and _edge_of_run(side, value, 0)[0] > 0.5
    else:
        is_border = _edge_of_run(side, value, 0)[1] > float(least_step)
    return _depths(side, value, 0) if is_border else None


def blank_out_fill(values: Floats) -> None:
    """Set a scan's fill values, bars and borders to NaN."""
    sample = _sample(values)
    for _ in range(MOST_MARKERS):
        if not len(sample) or (marked := _marker(values, sample)) is None:
            break
        values[marked] = np.nan
        sample = _sample(values)
    borders = [
        (side, depths)
        for side in _from_each_side(values)
        for value in _run_values(side[0])
        if len(rest := sample[sample != value]) >= SAMPLED_LINES
        and (depths := _border_depths(side, value, rest)) is not None
    ]
    for side, depths in borders:
        depths = depths * binary_opening(depths > 0, np.ones(SHORTEST_RUN, bool))
        side[np.arange(len(side))[:, None] < depths] = np.nan


def _ways_out(holes: Array) -> Floats:
    """For each hole, how many columns to the right the row's nearest valid pixel lies: infinite if it has none."""
    width = holes.shape[1] + 1
    starts, ends = np.flatnonzero(np.diff(holes, prepend=False, append=False)).reshape(-1, 2).T
    lengths = ends - starts
    behind = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    left = np.repeat(np.where(starts % width == 0, np.inf, 1), lengths) + behind
    right = np.repeat(np.where(ends % width == width - 1, np.inf, lengths), lengths) - behind
    return np.where(left < right, -left, right)


def mirror_into_holes(values: Floats) -> None:
    """Replace NaN with mirrored valid pixels. Copying the nearest one would draw streaks that pass for structure."""
    while (holes := np.isnan(values)).any():  # a frame's corners take a second round
        if holes.all():
            values[...] = 0
            return
        down = np.empty(values.shape, np.float32)
        down.T[holes.T] = _ways_out(holes.T)
        ways = np.stack([down[holes], _ways_out(holes)])
        ways[np.abs(ways).argmax(axis=0), np.arange(ways.shape[1])] = 0
        places, ways = np.array(np.nonzero(holes)), np.nan_to_num(ways, posinf=0).astype(int)
        mirrored = values[tuple(np.clip(places + 2 * ways, 0, np.array(values.shape)[:, None] - 1))]
        values[holes] = np.where(np.isnan(mirrored), values[tuple(places + ways)], mirrored)


def mend_hot_pixels(unit: Floats) -> None:
    """A lone pixel far outside the range is the sensor's doing, since the beam spreads any reflector over several."""
    if unit.min() > -1.5 and unit.max() < 1.5:
        return
    rows, columns = np.nonzero(np.abs(unit) >= 1.5)
    down, across = np.array([[-1, -1, -1, 0, 0, 1, 1, 1], [-1, 0, 1, -1, 1, -1, 0, 1]])[..., None]
    around = np.pad(unit, 1, mode="reflect")[rows + 1 + down, columns + 1 + across]
    lone = np.abs(unit[rows, columns]) > np.maximum(np.abs(around).max(axis=0), 1) + 1
    unit[rows[lone], columns[lone]] = np.median(around[:, lone], axis=0)
