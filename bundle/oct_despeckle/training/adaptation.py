"""Training patches from a user's scans.

Fused targets are blurred and miss whatever lies in one scan alone, so on their own they teach a network to erase
lesions. Two things hold against that: lesions are drawn into scan and target alike, and the user's speckle is laid
over sharp simulated anatomy. The second comes in runs of scans, and is what adapts the context.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter
from torch.utils.data import Dataset

from oct_despeckle.arrays import Floats
from oct_despeckle.inference.padding import reflect_into_margins
from oct_despeckle.simulation.lesions import draw_lesions
from oct_despeckle.training.anatomy import anatomy_patch, crop, draw_stack
from oct_despeckle.training.patches import Patch, arrange_context, lasting_detail
from oct_despeckle.training.preparation import Block

#: Squares of real speckle that are cut for a run of scans.
SPECKLE_SQUARES = 4
#: Validation's eyes: of a seed that no run may use, this many, with scans as far apart as a dense cube's.
VALIDATION_SEED, VALIDATION_EYES, DENSE_UM = 2**32, 12, 12.0


def _crop(rng: np.random.Generator, block: Block, size: int) -> Floats:
    """(raw or fused, size, size). It is never mirrored, since a device's speckle need not be symmetric."""
    scans = block.open()
    top, left = (rng.integers(max(side - size, 0) + 1) for side in scans.shape[2:])
    pair = scans[:, rng.choice(block.usable), top : top + size, left : left + size].astype(np.float32)
    pair[1] = np.where(np.isnan(pair[1]), uniform_filter(pair[0], 5), pair[1]) if np.isnan(pair).any() else pair[1]
    return np.pad(pair, [(0, 0), *((0, size - side) for side in pair.shape[1:])], mode="reflect")


def _pick(rng: np.random.Generator, blocks: Sequence[Block]) -> Block:
    sizes = np.array([len(block.usable) for block in blocks])
    return blocks[rng.choice(len(blocks), p=sizes / sizes.sum())]


def fused_patch(
    rng: np.random.Generator, index: int, size: int, *, blocks: Sequence[Block], lesions: bool = True
) -> Patch:
    """A raw patch, and as its label the fusion of its neighbours, whose noise is independent of its own.

    It has no context: the network would copy the neighbours' noise, which the label is made of.
    """
    block = _pick(rng, blocks)
    raw, fused = max((_crop(rng, block, size) for _ in range(2)), key=lambda pair: pair[1].std())
    added, footprint = draw_lesions(rng, fused[None], 0, block.masking) if lesions else (0, np.zeros_like(fused))
    return {
        "image": arrange_context(raw[None] + added, 0),
        "label": fused[None] + added,
        "lesions": footprint[None],
        "sigma": np.asarray(block.sigma * (rng.lognormal(0, 0.05) if lesions else 1)),
        "masking": np.asarray(block.masking),
    }


def _speckle(rng: np.random.Generator, block: Block, size: int) -> Floats:
    """What fusion took out of a patch; of two, the one with less anatomy left in it and fewer blank pixels."""

    def impurity(residual: Floats) -> float:
        return float(
            uniform_filter(residual, (3, 21)).std() / (residual.std() + 1e-6) + (np.diff(residual) == 0).mean()
        )

    residual = min((np.subtract(*_crop(rng, block, size)) for _ in range(2)), key=impurity)
    return residual - residual.mean(axis=1, keepdims=True)  # what a whole row shares is a misaligned layer


def _speckle_run(rng: np.random.Generator, block: Block, size: int, scans: int) -> Floats:
    """Speckle for each scan of a run. A few squares serve them all, since rolled copies do not line up."""
    squares = [_speckle(rng, block, size) for _ in range(min(scans, SPECKLE_SQUARES))]
    rolls = [(0, 0), *rng.integers(size, size=(scans - 1, 2))]
    return np.stack([np.roll(squares[index % len(squares)], roll, axis=(0, 1)) for index, roll in enumerate(rolls)])


def transplanted_patch(rng: np.random.Generator, index: int, size: int, *, blocks: Sequence[Block], seed: int) -> Patch:
    """Simulated anatomy under the user's speckle, with its neighbours half of the time."""
    block = _pick(rng, blocks)
    anatomy, target = anatomy_patch(rng, seed, index, size)
    return _under_speckle(rng, block, anatomy, target)


def known_patch(rng: np.random.Generator, index: int, size: int, *, blocks: Sequence[Block]) -> Patch:
    """A dense simulated volume that training never sees, without lesions, under the user's speckle."""
    anatomy = crop(rng, draw_stack(VALIDATION_SEED, index % VALIDATION_EYES, DENSE_UM), size).astype(np.float32)
    return _under_speckle(rng, _pick(rng, blocks), anatomy, len(anatomy) // 2, lesions=False)


def _under_speckle(rng: np.random.Generator, block: Block, anatomy: Floats, target: int, lesions: bool = True) -> Patch:
    floor = rng.uniform(max(-0.95, min(-1 + 1.5 * block.sigma, -0.3)), max(-0.9, min(-1 + 3 * block.sigma, 0)))
    span = rng.uniform(0.6, 1) - floor
    truth = floor + anatomy * span
    added, footprint = draw_lesions(rng, truth, target, block.masking) if lesions else (0, np.zeros_like(truth[0]))
    truth = truth + added
    scans = truth + _speckle_run(rng, block, truth.shape[-1], len(truth)) * rng.uniform(0.85, 1.05)
    return {
        "image": arrange_context(scans, target),
        "label": truth[None, target],
        "lasting": span * lasting_detail(anatomy, target),
        "lesions": footprint[None],
        "sigma": np.asarray(block.sigma * rng.lognormal(0, 0.08)),
        "masking": np.asarray(block.masking),
    }


class WholeScans(Dataset[Patch]):
    """The paper's training set: every fused scan, whole and padded, in a fresh order each epoch."""

    def __init__(self, *, data: Sequence[Block], pad_to: int, seed: int) -> None:
        self.data = [(block, index) for block in data for index in block.usable]
        sides = np.max([(pad_to, pad_to), *(block.open().shape[2:] for block in data)], axis=0)
        self.shape, self.seed = [-(-int(side) // 8) * 8 for side in sides], seed

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Patch:
        epoch, place = divmod(index, len(self))
        block, scan = self.data[np.random.default_rng([self.seed, epoch]).permutation(len(self))[place]]
        fused, label = block.open()[1, scan], np.empty((1, *self.shape), np.float32)
        label[0, : fused.shape[0], : fused.shape[1]] = fused
        reflect_into_margins(label, *fused.shape)
        return {"label": label, "seed": np.asarray(self.seed * 10**9 + index)}
