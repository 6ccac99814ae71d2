"""Anatomy and speckle are slow to draw and quick to cut patches from, so both are drawn into pools and reused."""

from typing import NamedTuple

import numpy as np

#: Patch indices come in lanes of this length, each with pools of its own.
LANE = 10**12


class Pool(NamedTuple):
    """It starts with `first` items and gains one every `patches_for_each`. At its `size`, the oldest leaves."""

    first: int
    size: int
    patches_for_each: int

    @property
    def held(self) -> int:
        """A cache of this many items never draws one twice."""
        return self.size + self.size // 4

    def pick(self, rng: np.random.Generator, index: int) -> int:
        """The number of an item that is in the pool at patch `index`."""
        lane, patches = divmod(index, LANE)
        drawn = self.first + patches // self.patches_for_each
        return lane * LANE + int(rng.integers(max(drawn - self.size, 0), drawn))
