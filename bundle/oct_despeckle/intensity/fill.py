"""Pixels that hold no measurement: fill values, bars and borders. They are NaN in every statistic.

Every function takes a batch, (scans, rows, columns), and judges each scan on its own.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from oct_despeckle.batches import extremes, pick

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


def _sample(values: Tensor) -> Tensor:
    """Some of each scan's values, in order. NaN comes last, as ∞."""
    rows, columns = values.shape[1:]
    sample = values[:, :: max(rows // SAMPLED_LINES, 1), :: max(columns // SAMPLED_LINES, 1)]
    return sample.flatten(1).nan_to_num(torch.inf).sort().values


class Rest:
    """Ordered samples, each without one value: what a scan holds besides its possible fill."""

    def __init__(self, samples: Tensor, values: Tensor) -> None:
        self.samples, left_out = samples, values[:, None].contiguous()
        self.gap = torch.searchsorted(samples, left_out)[:, 0]
        self.width = torch.searchsorted(samples, left_out, right=True)[:, 0] - self.gap
        self.count = torch.searchsorted(samples, torch.full_like(left_out, torch.inf))[:, 0] - self.width
        self.is_enough = self.count >= SAMPLED_LINES

    def percentile(self, percent: int) -> Tensor:
        rank = torch.minimum(self.count * percent // 100, self.count - 1)
        return pick(self.samples, rank + self.width * (rank >= self.gap))

    def grey_step(self) -> Tensor:
        """From the least value to the next, or 0 if there is none."""
        least = self.percentile(0)
        place = torch.searchsorted(self.samples, least[:, None], right=True)[:, 0]
        return (pick(self.samples, place + self.width * (place == self.gap)).minimum(self.percentile(100))) - least


def _stands_apart(value: Tensor, low: Tensor, high: Tensor, rest: Rest) -> Tensor:
    """Whether `value` is further from all between `low` and `high` than twice the span of most of the `rest`."""
    gap = torch.where(value < low, low - value, value - high)
    span = torch.where(value < low, rest.percentile(90) - low, high - rest.percentile(0))
    return rest.is_enough & (gap > 2 * span) & (span > 0)


def _is_marker(values: Tensor, value: Tensor, rest: Rest) -> Tensor:
    """Whether each scan's `value` is far from all its others, as -9999 is. Lone bright ones are hot pixels."""
    marked = values == value[:, None, None]
    touching = (marked[:, :, 1:] & marked[:, :, :-1]).any(dim=(1, 2)) | (marked[:, 1:] & marked[:, :-1]).any(dim=(1, 2))
    return (touching | (value < 0)) & _stands_apart(value, *extremes(values.masked_fill(marked, torch.nan)), rest)


def _markers(values: Tensor, samples: Tensor) -> Tensor | None:
    """Each scan's fill value, which is NaN if it has none, or None if no scan has one."""
    least, most = extremes(values)
    both = torch.cat([least, most])
    rest = Rest(samples.repeat(2, 1), both)
    suspect = _stands_apart(both, rest.percentile(0), rest.percentile(100), rest)
    if not suspect.any():
        return None
    found = torch.cat([_is_marker(values, value, Rest(samples, value)) for value in (least, most)]) & suspect
    low, high = both.masked_fill(~found, torch.nan).chunk(2)
    return torch.where(low.isnan(), high, low) if found.any() else None


def _run_values(edges: Tensor) -> tuple[Tensor, Tensor]:
    """Each value that one of (scans, pixels) repeats for a whole run, once, and before it the scan that does."""
    starts = edges[:, : 1 - SHORTEST_RUN]
    repeats = (edges[:, 1:] == edges[:, :-1]).unfold(1, SHORTEST_RUN - 1, 1).all(dim=2)
    values = torch.where(repeats, starts, torch.inf).sort().values
    scans, places = (values < F.pad(values[:, 1:], (0, 1), value=torch.inf)).nonzero(as_tuple=True)
    return scans, values[scans, places]


def _in_whole_runs(mask: Tensor) -> Tensor:
    starts = mask.unfold(1, SHORTEST_RUN, 1).all(dim=2)
    return F.pad(starts, (SHORTEST_RUN - 1, SHORTEST_RUN - 1)).unfold(1, SHORTEST_RUN, 1).any(dim=2)


def _depths(sides: Tensor, value: Tensor, tolerance: Tensor) -> Tensor:
    """How many pixels at the top of each column have the value."""
    rows = sides.shape[1]
    near = (sides - value[:, None, None]).abs_() <= tolerance[:, None, None]
    places = torch.arange(rows, dtype=torch.int32, device=sides.device)[:, None]
    return torch.where(near, rows, places).amin(dim=1).long()


class RunEnd(NamedTuple):
    """Where the runs of a value from one side end. All are 0 if too few do."""

    straight: Tensor  # the share of them that have one depth
    step: Tensor
    further: Tensor  # the step a little further in


def _run_end(lines: Tensor, value: Tensor, tolerance: Tensor) -> RunEnd:
    rows, depths = lines.shape[1], _depths(lines, value, tolerance)
    ended = (lines[:, 0] == value[:, None]) & (depths + SOFT_EDGE < rows)
    count, depths = ended.sum(dim=1), depths.masked_fill(~ended, rows)

    def step(further: int) -> Tensor:
        steps = (pick(lines.mT, depths + further) - value[:, None]).abs().nan_to_num()
        return pick(steps.masked_fill(~ended, torch.inf).sort().values, count // 2)

    straight = (depths == depths.amin(dim=1, keepdim=True)).sum(dim=1) / count
    return RunEnd(*(figure.masked_fill(count < 3, 0) for figure in (straight, step(0), step(SOFT_EDGE))))


class Runs(NamedTuple):
    """Values that run along one side of a scan, and may be a border. Each field has an entry for each."""

    scan: Tensor
    value: Tensor
    span: Tensor  # of the scan's other values
    least_step: Tensor
    is_white: Tensor
    is_black: Tensor


def _runs(edges: Tensor, samples: Tensor) -> Runs | None:
    scan, value = _run_values(edges)
    if not len(scan):
        return None
    rest = Rest(samples[scan], value)
    low, high = rest.percentile(1), rest.percentile(99)
    # With few grey levels, neighbouring ones must not pass for a step.
    least_step = torch.maximum(LEAST_STEP * (high - low), 2 * rest.grey_step())
    is_black = (low - least_step < value) & (value <= rest.percentile(0))
    # Black is also what empty space clips to, but not along a whole side.
    (kept,) = (rest.is_enough & (~is_black | (edges[scan] == value[:, None]).all(dim=1))).nonzero(as_tuple=True)
    fields = (scan, value, high - low, least_step, value >= high, is_black)
    return Runs(*(field[kept] for field in fields)) if len(kept) else None


def _judge_runs(lines: Tensor, runs: Runs) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each run is a border, how uneven it may be, and how many blurred pixels follow it.

    A white bar is exact. A slanted white border has usually been resampled or compressed, which frays its edge.
    """
    exact = _run_end(lines, runs.value, torch.zeros_like(runs.span))
    loose = _run_end(lines, runs.value, RINGING * runs.span)
    is_straight, steep = exact.straight > 0.5, LEAST_STEP_FROM_WHITE * runs.span
    is_bar = is_straight & (exact.step > steep)
    is_frayed = runs.is_white & ~is_bar & (loose.further > steep)
    is_dark_border = torch.where(runs.is_black, is_straight, exact.step > runs.least_step)
    is_border = torch.where(runs.is_white, is_bar | is_frayed, is_dark_border)
    return is_border, RINGING * runs.span * is_frayed, SOFT_EDGE * (is_frayed & (loose.step < 0.8 * loose.further))


def _border_depths(values: Tensor, samples: Tensor, *, from_below: bool) -> Tensor | None:
    """How far a border at the top, or the bottom, reaches into each column: (scans, columns), or None without any."""
    count, _, columns = values.shape
    if columns < SHORTEST_RUN or (runs := _runs(values[:, -1 if from_below else 0], samples)) is None:
        return None

    def sides(scans: Tensor, step: int = 1) -> Tensor:
        return values[:, :, ::step][scans].flip([1] if from_below else [])

    is_border, tolerance, blur = _judge_runs(sides(runs.scan, max(columns // SAMPLED_LINES, 1)), runs)
    (borders,) = is_border.nonzero(as_tuple=True)
    if not len(borders):
        return None
    scans = runs.scan[borders]
    depths = _depths(sides(scans), runs.value[borders], tolerance[borders])
    depths = (depths + blur[borders, None]) * _in_whole_runs(depths > 0)
    return depths.new_zeros(count, columns).scatter_reduce_(0, scans[:, None].expand_as(depths), depths, "amax")


def blank_out_fill(values: Tensor) -> None:
    """Set the scans' fill values, bars and borders to NaN."""
    samples = _sample(values)
    for _ in range(MOST_MARKERS):
        if (markers := _markers(values, samples)) is None:
            break
        samples = _sample(values.masked_fill_(values == markers[:, None, None], torch.nan))
    borders = [
        (view, from_below, depths)
        for view in (values, values.mT)
        for from_below in (False, True)
        if (depths := _border_depths(view, samples, from_below=from_below)) is not None
    ]
    for view, from_below, depths in borders:
        places = torch.arange(view.shape[1], device=view.device).flip([0] if from_below else [])
        view.masked_fill_(places[:, None] < depths[:, None], torch.nan)
