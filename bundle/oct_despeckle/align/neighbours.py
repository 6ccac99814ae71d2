"""Consecutive scans, each with its neighbours aligned to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oct_despeckle.align.columns import Columns, slid
from oct_despeckle.align.depth import Summary, brightness_gaps, fit_shifts, values_in_a_fit, whole_rows
from oct_despeckle.align.sideways import find_jumps, is_better
from oct_despeckle.arrays import Array
from oct_despeckle.batches import upload
from oct_despeckle.workers import Crew


class Fits(NamedTuple):
    """How to bring the second scan of each pair to the first."""

    shifts: Tensor  # (pairs, columns), in whole rows
    gaps: Tensor  # (pairs,), in brightness


def _fit(targets: Summary, neighbours: Summary, columns: int) -> Fits:
    shifts = whole_rows(fit_shifts(targets, neighbours, columns)[0], targets.profiles.shape[2])
    return Fits(shifts, brightness_gaps(targets, neighbours, shifts))


def _joined(parts: Sequence[tuple[Tensor, ...]]) -> list[Tensor]:
    return [torch.cat(fields) for fields in zip(*parts, strict=True)]


def _distinct_pairs(targets: Array, others: Array, count: int) -> tuple[Array, Array]:
    """The pairs to fit as (earlier or later, pairs), and the place among them of each target with its other.

    Aligning a pair the other way round only changes the signs, which halves the work. The pairs of adjacent scans come
    first, all of them, since they show the jumps. A scan with itself gets the first pair's place, and has no sign.
    """
    distance = np.abs(others - targets)
    keys = np.where(distance, distance * count + np.minimum(targets, others), count)
    distinct = np.union1d(keys, count + np.arange(count - 1))
    return np.stack([distinct % count, distinct % count + distinct // count]), np.searchsorted(distinct, keys)


class Neighbourhood:
    """Aligns the neighbours at `offsets` to each `wanted` one of at least two float32 (scans, rows, columns).

    A link is a wanted scan with itself or one neighbour. Each has a row in `fits`, the sign with which that applies,
    and a sideways jump. A missing neighbour is linked as the scan itself.
    """

    def __init__(self, scans: Tensor, wanted: range, offsets: Sequence[int], crew: Crew) -> None:
        self.crew, self.first, (count, self.rows, self.columns) = crew, wanted.start, scans.shape
        others = np.array(wanted)[:, None] + [0, *offsets]
        self.exists = (others >= 0) & (others < count)
        targets = others[:, :1] + 0 * others
        others = np.where(self.exists, others, targets)
        pairs, places = _distinct_pairs(targets, others, count)
        links = np.stack([targets, others, places, np.sign(others - targets), self.exists]).reshape(5, -1)
        self.targets, self.others, self.places, self.signs, self.present = upload(links, scans.device)
        summary = Summary(*_joined(crew.each(lambda part: Summary.of(scans[part]), count, scans[0].numel())))
        self.fits = self._fit_pairs(summary, *upload(pairs, scans.device))
        self.store = Columns(scans, int(self.fits.shifts.abs().amax()), crew)
        self.jumps = self._add_up_jumps(scans)
        self._settle_jumps(scans, summary)

    def _fit_pairs(self, summary: Summary, earlier: Tensor, later: Tensor) -> Fits:
        def fit(part: slice) -> Fits:
            return _fit(summary.take(earlier[part]), summary.take(later[part]), self.columns)

        return Fits(*_joined(self.crew.each(fit, len(earlier), values_in_a_fit(self.rows))))

    def _add_up_jumps(self, scans: Tensor) -> Tensor:
        later = torch.arange(1, len(scans), device=scans.device)
        starts = self.store.starts(later, self.fits.shifts[: len(later)])
        jumps = self.crew.each(
            lambda part: find_jumps(scans[part], self.store.read(starts[part])), len(later), scans[0].numel()
        )
        position = torch.cat([later.new_zeros(1), *jumps]).cumsum(dim=0)
        return position[self.others] - position[self.targets]

    def _shifts(self, links: Tensor | slice) -> Tensor:
        return self.fits.shifts.index_select(0, self.places[links]) * self.signs[links, None]

    def _settle_jumps(self, scans: Tensor, summary: Summary) -> None:
        """Drops the jumps that do not help, and fits the others' links again."""

        def helps(links: Tensor) -> Tensor:
            neighbours = self.store.read(self.store.starts(self.others[links], self._shifts(links)))
            return is_better(self.jumps[links], scans.index_select(0, self.targets[links]), neighbours)

        def refit(links: Tensor) -> Fits:
            moved = slid(scans.index_select(0, self.others[links]), self.jumps[links])
            return _fit(summary.take(self.targets[links]), Summary.of(moved), self.columns)

        size, (doubtful,) = scans[0].numel(), self.jumps.nonzero(as_tuple=True)
        if not len(doubtful):
            return
        self.jumps[doubtful] *= torch.cat(self.crew.each(lambda part: helps(doubtful[part]), len(doubtful), size))
        (kept,) = self.jumps.nonzero(as_tuple=True)
        self.places[kept] = len(self.fits.gaps) + torch.arange(len(kept), device=kept.device)
        self.signs.index_fill_(0, kept, 1)
        self.fits = Fits(*_joined([self.fits, *self.crew.each(lambda part: refit(kept[part]), len(kept), size)]))
        if (margin := int(self.fits.shifts.abs().amax())) > self.store.margin:
            self.store = Columns(scans, margin, self.crew)

    def stack(self, wanted: range, out: Tensor) -> Tensor:
        """Fills `out`, (scans x links, rows, columns), with each scan and then its neighbours, or 0 for a missing one.

        Returns which of the neighbours exist, (scans, neighbours).
        """
        width = self.exists.shape[1]
        links = slice((wanted.start - self.first) * width, (wanted.stop - self.first) * width)
        starts = self.store.starts(self.others[links], self._shifts(links), self.jumps[links])
        gaps = (self.fits.gaps[self.places[links]] * self.signs[links])[:, None, None]
        exists, present = self.exists.ravel()[links], self.present[links].bool()
        for part in self.crew.parts(len(out), self.rows * self.columns):
            if exists[part].any():
                torch.add(self.store.read(starts[part]), gaps[part], out=out[part])
        for start, end in np.flatnonzero(np.diff(exists, prepend=True, append=True)).reshape(-1, 2):
            out[start:end] = 0
        return present.view(-1, width)[:, 1:]
