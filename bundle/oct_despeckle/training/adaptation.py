"""Training patches from a user's scans.

Fused targets are blurred and miss whatever lies in one scan alone, so on their own they teach a network to erase
lesions. Two things hold against that: lesions are drawn into scan and target alike, and the user's speckle is laid
over sharp simulated anatomy.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter
from torch.utils.data import Dataset

from oct_despeckle.arrays import Floats
from oct_despeckle.inference.padding import reflect_into_margins
from oct_despeckle.simulation.lesions import draw_lesions
from oct_despeckle.training.patches import Patch
from oct_despeckle.training.preparation import Block
from oct_despeckle.training.anatomy import anatomy_patch
from oct_despeckle.training.patches import arrange_context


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
    """A raw patch, and as its label the fusion of its neighbours, whose noise is independent of its own."""
    block = _pick(rng, blocks)
    raw, fused = max((_crop(rng, block, size) for _ in range(2)), key=lambda pair: pair[1].std())[:, None]
    added, footprint = draw_lesions(rng, raw, block.masking) if lesions else (0, np.zeros_like(raw[0]))
    sigma = block.sigma * (rng.lognormal(0, 0.05) if lesions else 1)
    image = arrange_context(rng, raw + added)
    return {
        "image": image,
        "label": fused + added,
        "lesions": footprint[None],
        "sigma": np.asarray(sigma),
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


def transplanted_patch(rng: np.random.Generator, index: int, size: int, *, blocks: Sequence[Block], seed: int) -> Patch:
    """Simulated anatomy under the user's speckle."""
    block = _pick(rng, blocks)
    anatomy = anatomy_patch(rng, seed, index, size)
    floor = rng.uniform(max(-0.95, min(-1 + 1.5 * block.sigma, -0.3)), max(-0.9, min(-1 + 3 * block.sigma, 0)))
    lesions, footprint = draw_lesions(rng, anatomy, block.masking)
    truth = floor + anatomy * (rng.uniform(0.6, 1) - floor) + lesions
    scans = truth + np.stack([_speckle(rng, block, size) for _ in truth]) * rng.uniform(0.85, 1.05)
    label, sigma = truth[None, len(truth) // 2], np.asarray(block.sigma * rng.lognormal(0, 0.08))
    return {
        "image": arrange_context(rng, scans.astype(np.float32)),
        "label": label,
        "lesions": footprint[None],
        "sigma": sigma,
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
