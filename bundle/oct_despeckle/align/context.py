"""Alignment by whole pixels for one pair of arrays at a time, as registration, repeats and training need it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from oct_despeckle.align.columns import Columns, slid
from oct_despeckle.align.depth import Summary, fit_shifts, whole_rows
from oct_despeckle.arrays import Floats
from oct_despeckle.batches import shared
from oct_despeckle.workers import Crew

#: Above this agreement in the sign of their finest detail, two scans share their noise, and one is as good as both.
MOST_SHARED_NOISE = 0.4


@dataclass
class Scan:
    """A scan, with the summary that alignment needs of it computed once."""

    pixels: Floats

    @cached_property
    def summary(self) -> Summary:
        return Summary.of(shared(self.pixels[None]).float())


def find_shifts(target: Scan, neighbour: Scan) -> tuple[Floats, float]:
    """How many rows deeper each of the neighbour's columns lies, and how well the two then match, up to 1."""
    shifts, match = fit_shifts(target.summary, neighbour.summary, target.pixels.shape[1])
    return shifts[0].numpy(), float(match)


def shift_columns(scan: Floats, shifts: Floats) -> Floats:
    """Raise each column by its shift, rounded."""
    whole = whole_rows(shared(shifts[None]), len(scan))
    store = Columns(shared(scan[None]).float(), int(whole.abs().amax()), Crew())
    return store.read(store.starts(whole.new_zeros(1), whole))[0].numpy()


def slide(scan: Floats, jump: int) -> Floats:
    """Move a scan `jump` columns to the left."""
    return slid(shared(scan[None]), torch.tensor([jump]))[0].numpy()


def shares_noise(a: Floats, b: Floats) -> bool:
    return float(np.vdot(a, b)) > MOST_SHARED_NOISE * np.sqrt(float(np.vdot(a, a)) * float(np.vdot(b, b)))


def noise_signature(scan: Floats) -> Floats:
    """The sign of the finest detail along a few rows. Anatomy has almost no say in it."""
    above, middle, below = (scan[start : len(scan) - 2 + start : 16] for start in range(3))
    return np.sign(np.diff(above - 2 * middle + below, 2))
