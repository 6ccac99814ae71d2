"""Validation that neither blurring nor inventing can win.

It runs on triplets of patches: a held-out one with its fused neighbours as label, the same with lesions added, and a
simulated dense volume, whose truth is known, under the held-out scans' speckle.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.metrics import Metric
from torch import Tensor
from torch.utils.data import Dataset

from oct_despeckle.evaluation.metrics import lesion_grid
from oct_despeckle.training.loss import false_contrast
from oct_despeckle.training.patches import Patch, Source, as_example
from oct_despeckle.training.targets import LESION_SIZE

#: How far the lesions stand out of the noise. Faint bright ones are the first to go when a network smooths too much.
STANDARD_ERRORS = 6.5
#: A speck has this much contrast, in units of the noise, beyond any that the truth has there.
SPECK_CONTRAST = 0.4
PLAIN, MARKED, KNOWN = (slice(start, None, 3) for start in range(3))

type Terms = tuple[Tensor, Tensor]


class Triplets(Dataset[Patch]):
    """`count` fixed triplets. The first two of each come from `data`, and the third from `known`."""

    def __init__(self, *, data: Source, known: Source, count: int, size: int) -> None:
        self.data, self.known, self.count, self.size = data, known, count, size

    def __len__(self) -> int:
        return 3 * self.count

    def __getitem__(self, index: int) -> Patch:
        number, place = divmod(index, 3)
        patch = (self.known if place == 2 else self.data)(np.random.default_rng([2**32, number]), number, self.size)
        example = as_example(patch)
        if place == 1:
            peak = STANDARD_ERRORS * float(patch.get("masking", patch["sigma"])) / (np.pi**0.5 * LESION_SIZE)
            lesions = lesion_grid((self.size, self.size), peak, LESION_SIZE)
            example["image"][:1] += lesions
            example["label"] += lesions
        return example


def _mean_psnr(prediction: Tensor, target: Tensor) -> Terms:
    """In dB, for a range of 2."""
    psnr = 10 * torch.log10(4 / ((prediction - target[:, :1])[:, 0] ** 2).mean(dim=(1, 2)).clamp(min=1e-8))
    return psnr.sum(), torch.ones_like(psnr).sum()


def _lesions_kept(prediction: Tensor, target: Tensor) -> Terms:
    """The share of the lesions' contrast that shows in the result."""
    lesions, shown = ((both[MARKED] - both[PLAIN])[:, 0] for both in (target, prediction))
    energy = (lesions**2).sum(dim=(1, 2))
    kept = (shown * lesions).sum(dim=(1, 2)) / energy.clamp(min=1e-9)
    return kept[energy > 1e-3].sum(), (energy > 1e-3).sum().to(kept.dtype)


def _fibres_kept(prediction: Tensor, target: Tensor) -> Terms:
    """The share of the detail that lasts across scans that shows in the result."""
    x0, _, _, lasting = target[KNOWN].unbind(dim=1)
    energy = (lasting**2).sum()
    return energy + ((prediction[KNOWN, 0] - x0) * lasting).sum(), energy


def _specks(prediction: Tensor, target: Tensor) -> Terms:
    """Spots that the truth lacks, in a million pixels."""
    x0, _, sigma, _ = target[KNOWN].split(1, dim=1)
    false = false_contrast(prediction[KNOWN, :1] / sigma, x0 / sigma)
    peaks = (false > SPECK_CONTRAST) & (false == F.max_pool2d(false, 7, stride=1, padding=3))
    return peaks.sum().float(), x0.new_tensor(x0.numel() / 1e6)


def _coverage(prediction: Tensor, target: Tensor) -> Terms:
    """The share of pixels within two standard errors of the truth, or 0 of 0 if the network states none."""
    covered = (prediction[KNOWN, :1] - target[KNOWN, :1]).abs() <= 2 * prediction[KNOWN, 1:]
    return covered.sum().float(), prediction.new_tensor(covered.numel())


SCORES: dict[str, Callable[[Tensor, Tensor], Terms]] = {
    "psnr": lambda prediction, target: _mean_psnr(prediction[PLAIN], target[PLAIN]),
    "known_truth_psnr": lambda prediction, target: _mean_psnr(prediction[KNOWN], target[KNOWN]),
    "lesions_kept": _lesions_kept,
    "fibres_kept": _fibres_kept,
    "specks": _specks,
    "coverage": _coverage,
}


class Score(Metric):
    """One of `SCORES`: a ratio of two sums over whole `Triplets`. Every rank sees them all, so nothing is gathered."""

    def __init__(self, name: str) -> None:
        self.terms = SCORES[name]
        super().__init__(lambda output: (output["pred"], output["label"]))

    def reset(self) -> None:
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, output: Sequence[Any]) -> None:
        self.sums += torch.stack(self.terms(*output)).cpu()

    def compute(self) -> float:
        return float(self.sums[0] / self.sums[1])


def scores(names: Sequence[str]) -> dict[str, Metric]:
    return {name: Score(name) for name in names}
