"""Datasets of training patches. A patch is a pure function of its index, which is what makes resuming exact."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from torch.utils.data import Dataset, Sampler

from oct_despeckle.arrays import Array
from oct_despeckle.distributed import world

Patch = dict[str, Array]
#: (generator, index, size) to `image` (a scan, then its context), `label`, `lesions` and `sigma`, in [-1, 1] units.
Source = Callable[[np.random.Generator, int, int], Patch]


class Patches(Dataset[Patch]):
    """An endless mixture of sources, each drawn with its share."""

    def __init__(self, *, data: Sequence[Source], shares: Sequence[float], size: int, seed: int) -> None:
        self.data, self.shares, self.size, self.seed = data, np.array(shares) / sum(shares), size, seed

    def __getitem__(self, index: int) -> Patch:
        rng = np.random.default_rng([self.seed, index])
        patch = self.data[rng.choice(len(self.data), p=self.shares)](rng, index, self.size)
        if rng.random() < 0.05:
            _move_along_chain(patch, rng.uniform(0.2, 1))
        if rng.random() < 0.1:
            _mirror_edge(patch, int(rng.integers(2, 17)), axis=int(rng.integers(1, 3)))
        return {key: np.array(patch[key], np.float32, order="C") for key in ("image", "label", "lesions", "sigma")}


def _move_along_chain(patch: Patch, share: float) -> None:
    """Later steps of a sampler see less noise in the scan, and all of it in the context."""
    patch["image"][:1] = patch["label"] + share * (patch["image"][:1] - patch["label"])
    patch["sigma"] = patch["sigma"] * share


def _mirror_edge(patch: Patch, width: int, axis: int) -> None:
    """Padding repeats the noise at a scan's edge, which must not pass for structure."""
    for key in ("image", "label", "lesions"):
        along = patch[key].swapaxes(0, axis)
        along[-width:] = along[-width - 2 : -2 * width - 2 : -1]


class IndexStream(Sampler[int]):
    """This rank's patch indices, from wherever the trainer stands. It is a handler too, to learn where that is."""

    def __init__(self, *, batch_size: int) -> None:
        self.batch_size = batch_size
        self.engine: Any = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: setattr(self, "engine", engine))

    def __iter__(self) -> Iterator[int]:
        rank, ranks = world()
        return count(self.engine.state.iteration * self.batch_size * ranks + rank, ranks)
