"""Datasets of training patches. A patch is a pure function of its index, which is what makes resuming exact."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from scipy.ndimage import gaussian_filter1d, uniform_filter
from torch.utils.data import Dataset, Sampler

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.diffusion.trust import offsets
from oct_despeckle.distributed import world
from oct_despeckle.errors import check_number
from oct_despeckle.training.anatomy import RADIUS
from oct_despeckle.training.pools import LANE

Patch = dict[str, Array]
#: (generator, index, size) to `image` (a scan, then its context), `label`, `lesions`, `sigma` and perhaps `lasting`.
#: Images are in [-1, 1] units.
Source = Callable[[np.random.Generator, int, int], Patch]
#: Detail is what a Gaussian of this many columns removes. Nerve-fibre bundles are one to three columns wide.
DETAIL_PX = 3
#: Detail lasts where, over so many rows and columns, the scans around show at least this share of it.
AGREEMENT_WINDOW, LEAST_AGREEMENT = (7, 21), 0.3


def arrange_context(scans: Floats, target: int) -> Floats:
    """The scan `target` of a run, then its neighbours from first to last, with NaN for those beyond the run."""
    arranged = np.full((1 + 2 * RADIUS, *scans.shape[1:]), np.nan, np.float32)
    for channel, offset in enumerate([0, *offsets(RADIUS)]):
        if 0 <= target + offset < len(scans):
            arranged[channel] = scans[target + offset]
    return arranged


def lasting_detail(anatomy: Floats, target: int) -> Floats:
    """The fine detail along the layers that scans a few places from `target` have too, as (1, rows, columns).

    It is what runs across scans: a single scan shows it as dots, which look much like speckle.
    """
    before, after = (anatomy[max(target + start, 0) : max(target + start + 2, 0)] for start in (-3, 2))
    if not len(before) + len(after):
        return np.zeros_like(anatomy[:1])
    details = (
        image - gaussian_filter1d(image, DETAIL_PX) for image in (anatomy[target], np.vstack([before, after]).mean(0))
    )
    own, theirs = details
    agreement = uniform_filter(own * theirs, AGREEMENT_WINDOW) / (uniform_filter(own**2, AGREEMENT_WINDOW) + 1e-9)
    return (theirs * (agreement > LEAST_AGREEMENT))[None]


def as_example(patch: Patch) -> Patch:
    patch = {"lasting": np.zeros_like(patch["label"]), **patch}
    return {
        key: np.array(patch[key], np.float32, order="C") for key in ("image", "label", "lesions", "lasting", "sigma")
    }


class Patches(Dataset[Patch]):
    """An endless mixture of sources, each drawn with its share."""

    def __init__(self, *, data: Sequence[Source], shares: Sequence[float], size: int, seed: int) -> None:
        check_number("patch_size", size, 48, 1024)
        check_number("seed", seed, 0, 2**32 - 1)
        self.data, self.shares, self.size, self.seed = data, np.array(shares) / sum(shares), size, seed

    def __getitem__(self, index: int) -> Patch:
        rng = np.random.default_rng([self.seed, index])
        patch = self.data[rng.choice(len(self.data), p=self.shares)](rng, index, self.size)
        if rng.random() < 0.05:
            _move_along_chain(patch, rng.uniform(0.2, 1))
        # Few scans divide by the network's stride, so it must know edges that do not.
        trim = np.asarray(2 * rng.integers(8) * (rng.random() < 0.45))
        return {**as_example(patch), "trim": trim}


def _move_along_chain(patch: Patch, share: float) -> None:
    """Later steps of a sampler see less noise in the scan, and all of it in the context."""
    patch["image"][:1] = patch["label"] + share * (patch["image"][:1] - patch["label"])
    patch["sigma"] = patch["sigma"] * share


class IndexStream(Sampler[int]):
    """This rank's patch indices, from wherever the trainer stands. It is a handler too, to learn where that is.

    Batches come from each of `lanes` in turn, as they go to a loader's workers, so no two draw the same anatomy.
    """

    def __init__(self, *, batch_size: int, lanes: int = 1) -> None:
        self.batch_size, self.lanes = batch_size, max(lanes, 1)
        self.engine: Any = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: setattr(self, "engine", engine))

    def __iter__(self) -> Iterator[int]:
        rank, ranks = world()
        for batch in count(self.engine.state.iteration):
            turn, lane = divmod(batch, self.lanes)
            first = lane * LANE + turn * self.batch_size * ranks + rank
            yield from range(first, first + self.batch_size * ranks, ranks)
