"""Validation that blurring cannot win: the error on held-out patches, and how much of an inserted lesion survives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.metrics import Metric
from torch import Tensor
from torch.utils.data import Dataset

from oct_despeckle.evaluation.metrics import lesion_grid
from oct_despeckle.training.patches import Patch, Source, as_example
from oct_despeckle.training.targets import LESION_SIZE

#: How far the lesions stand out of the noise. Faint bright ones are the first to go when a network smooths too much.
STANDARD_ERRORS = 6.5


class LesionPairs(Dataset[Patch]):
    """Fixed patches, each twice in a row: as it is, then with lesions added to the scan and its label."""

    def __init__(self, *, data: Source, pairs: int, size: int) -> None:
        self.data, self.pairs, self.size = data, pairs, size

    def __len__(self) -> int:
        return 2 * self.pairs

    def __getitem__(self, index: int) -> Patch:
        rng = np.random.default_rng([2**32, index // 2])
        patch = {key: np.array(value, np.float32) for key, value in self.data(rng, 0, self.size).items()}
        if index % 2:
            peak = STANDARD_ERRORS * float(patch.get("masking", patch["sigma"])) / (np.pi**0.5 * LESION_SIZE)
            lesions = lesion_grid((self.size, self.size), peak, LESION_SIZE)
            patch["image"][:1] += lesions
            patch["label"] += lesions
        return as_example(patch)


class _PairMetric(Metric):
    """A ratio of two sums over batches of `LesionPairs`. Every rank sees all of them, so nothing is gathered."""

    def __init__(self) -> None:
        super().__init__(lambda output: (output["pred"][:, :1], output["label"][:, :1]))

    def reset(self) -> None:
        self.sums = torch.zeros(2, dtype=torch.float64)

    def update(self, output: Sequence[Any]) -> None:
        self.sums += torch.stack(self.terms(*output)).cpu()

    def compute(self) -> float:
        return float(self.sums[0] / self.sums[1])

    def terms(self, prediction: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class PairPSNR(_PairMetric):
    """Mean PSNR in dB, for a range of 2, of the patches without lesions."""

    def terms(self, prediction: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        psnr = 10 * torch.log10(4 / ((prediction - label)[::2] ** 2).mean(dim=(1, 2, 3)).clamp(min=1e-8))
        return psnr.sum(), torch.ones_like(psnr).sum()


class LesionsKept(_PairMetric):
    """The share of the lesions' contrast that shows in the result."""

    def terms(self, prediction: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        lesions = label[1::2] - label[::2]
        energy = (lesions**2).sum(dim=(1, 2, 3))
        kept = ((prediction[1::2] - prediction[::2]) * lesions).sum(dim=(1, 2, 3)) / energy.clamp(min=1e-9)
        return kept[energy > 1e-3].sum(), (energy > 1e-3).sum().to(kept.dtype)
