"""Spots that one neighbour alone shows. They say nothing of the scan being despeckled, and must not leak into it."""

import torch
import torch.nn.functional as F
from torch import Tensor

#: A spot starts to be taken out at the first of these standard errors, and is gone at the second.
DOUBTFUL, CERTAIN = 3.4, 4.2
#: The standard error is measured in squares of this many 2 x 2 blocks, since noise differs in tissue and empty space.
NOISE_WINDOW = 16
#: A Gaussian's standard deviation over its mean absolute value.
SPREAD_PER_MEAN = 1.2533


@torch.no_grad()
def stray_spots(differences: Tensor) -> Tensor:
    """From 0 to 1: where each channel of (batch, channels, rows, columns) has a spot that noise cannot explain.

    The sides must be even. It sums slices, which a CPU works out several times faster than a pooling.
    """
    half = differences[..., 0::2, :] + differences[..., 1::2, :]
    half = F.pad(half[..., 0::2] + half[..., 1::2], (1, 1, 1, 1))
    half = (half[..., :-2, :] + half[..., 2:, :]).add_(half[..., 1:-1, :], alpha=2)  # as wide as the smallest lesions
    strength = (half[..., :-2] + half[..., 2:]).add_(half[..., 1:-1], alpha=2).abs_()
    noise = SPREAD_PER_MEAN * F.avg_pool2d(strength, NOISE_WINDOW, ceil_mode=True) + 1e-5
    peaks = F.pad(strength.div_(F.interpolate(noise, strength.shape[2:])), (1, 1, 1, 1))
    peaks = peaks[..., :-2, :].maximum(peaks[..., 1:-1, :]).maximum(peaks[..., 2:, :])  # a spot has a skirt
    peaks = peaks[..., :-2].maximum(peaks[..., 1:-1]).maximum(peaks[..., 2:])
    return F.interpolate(peaks.sub_(DOUBTFUL).div_(CERTAIN - DOUBTFUL).clamp_(0, 1), scale_factor=2)
