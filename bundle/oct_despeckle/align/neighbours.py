"""A scan with its neighbours aligned to it. Only the scans near those asked for are held, however long the volume."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from oct_despeckle.align.context import SMALLEST_SIDE, Scan, brightness_gap, find_shifts, shift_columns
from oct_despeckle.align.sideways import find_jump, sideways_matches, slide
from oct_despeckle.arrays import Floats


class Neighbourhood:
    """The `count` scans that `load` gives by index, of which about `held` are in use at a time."""

    def __init__(self, load: Callable[[int], Floats], count: int, held: int) -> None:
        self.count = count
        self.scan = scan = lru_cache(held)(lambda index: Scan(load(index)))
        self._fit = fit = lru_cache(held**2)(lambda earlier, later: _fit(scan(earlier), scan(later)))
        self._jump = lru_cache(held)(lambda index: find_jump(scan(index), scan(index + 1), fit(index, index + 1)[0]))

    def align(self, index: int, offset: int, out: Floats) -> bool:
        """Write the scan `offset` places from `index` into `out`, aligned to it. False if there is no such scan."""
        target, other = self.scan(index), index + offset
        if not 0 <= other < self.count or min(target.pixels.shape) < SMALLEST_SIDE:
            return False
        # Aligning a pair the other way round only changes the signs, which halves the work.
        (earlier, later), sign = sorted((index, other)), 1 if offset > 0 else -1
        neighbour, jump = self.scan(other), sign * sum(map(self._jump, range(earlier, later)))
        shifts, gap = (sign * value for value in self._fit(earlier, later))
        if jump and _is_better(jump, target, neighbour, shifts):
            neighbour = Scan(slide(neighbour.pixels, jump))
            shifts, gap = _fit(target, neighbour)
        shift_columns(neighbour.pixels, shifts, out, gap)
        return True


def _is_better(jump: int, target: Scan, neighbour: Scan, shifts: Floats) -> bool:
    """The jumps between two scans may not add up: the eye can come back unnoticed."""
    matches = sideways_matches(target, neighbour, shifts)
    return abs(jump) < target.pixels.shape[1] // 2 and bool(matches[jump] > matches[0])


def _fit(target: Scan, neighbour: Scan) -> tuple[Floats, Floats]:
    shifts, _ = find_shifts(target, neighbour)
    return shifts, np.asarray(brightness_gap(target, neighbour, shifts), np.float32)
