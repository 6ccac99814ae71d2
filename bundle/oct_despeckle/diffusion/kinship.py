"""How a scan and each of its aligned neighbours compare: the measurements that a network bases its trust on."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

#: Blocks of this many rows and columns are wider than a speckle grain, so that each has noise of its own.
BLOCK = (4, 8)
#: One row in this many is enough to tell whether two scans share their noise.
NOISE_ROW_STEP = 16
#: Keeps ratios finite on blank scans.
TINY = 1e-10


class Kinship(NamedTuple):
    """Each is (batch, neighbours). Tissue counts by its brightness, so empty space around it has no say."""

    difference: Tensor  # the root mean square difference between blocks
    persistence_across: Tensor  # of that difference, from one block to the next: noise has none, and anatomy has
    persistence_down: Tensor
    shared_detail: Tensor  # the correlation of the two scans' curvature along the layers
    log_contrast: Tensor  # the log of the ratio of their contrasts
    shared_noise: Tensor  # the correlation of their finest detail: 1 for a copy
    noise_shared_inwards: Tensor  # the same, with the next scan towards the middle


def _block_means(scans: Tensor) -> Tensor:
    height, width = BLOCK
    rows, columns = scans.shape[2] // height, scans.shape[3] // width
    bands = scans[:, :, : rows * height].unflatten(2, (rows, height)).sum(dim=3)
    return bands[..., : columns * width].unflatten(3, (columns, width)) @ scans.new_full((width,), 1 / (height * width))


def _curvature(scans: Tensor) -> Tensor:
    return scans[..., :-2] - 2 * scans[..., 1:-1] + scans[..., 2:]


def _noise_signature(scans: Tensor) -> Tensor:
    """The sign of the finest detail along a few rows. Anatomy has almost no say in it."""
    above, middle, below = (scans[:, :, start : scans.shape[2] - 2 + start : NOISE_ROW_STEP] for start in range(3))
    return _curvature(above - 2 * middle + below).sign()


def _total(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=(2, 3))


def _correlation(a: Tensor, b: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    return _total(weight * a, b) / (_total(weight * a, a) * _total(weight * b, b) + TINY).sqrt()


def _tissue_weight(blocks: Tensor) -> Tensor:
    """From 0 in empty space to 1 in the brightest layer, blurred so that the scan's own noise hardly counts."""
    level = F.avg_pool2d(blocks, 3, stride=1, padding=1, count_include_pad=False)
    level = level - level.amin(dim=(2, 3), keepdim=True)
    return (level / (level.amax(dim=(2, 3), keepdim=True) + TINY)) ** 2 + TINY


def measure_kinship(scans: Tensor) -> Kinship:
    """`scans` is (batch, 1 + neighbours, rows, columns): a scan, then its neighbours from first to last."""
    blocks, signatures = _block_means(scans), _noise_signature(scans)
    blocks = blocks - blocks.mean(dim=(2, 3), keepdim=True)
    weight, difference, detail = _tissue_weight(blocks[:, :1]), blocks[:, 1:] - blocks[:, :1], _curvature(blocks)
    log_spread = (_total(blocks, blocks) + TINY).log() / 2
    radius = scans.shape[1] // 2
    inwards = [*range(2, radius + 1), 0, 0, *range(radius + 1, 2 * radius)]
    return Kinship(
        difference=(_total(weight * difference, difference) / weight.sum(dim=(2, 3))).sqrt(),
        persistence_across=_correlation(difference[..., 1:], difference[..., :-1], weight[..., 1:]),
        persistence_down=_correlation(difference[:, :, 1:], difference[:, :, :-1], weight[:, :, 1:]),
        shared_detail=_correlation(detail[:, 1:], detail[:, :1], weight[..., 1:-1]),
        log_contrast=log_spread[:, 1:] - log_spread[:, :1],
        shared_noise=_correlation(signatures[:, 1:], signatures[:, :1]),
        noise_shared_inwards=_correlation(signatures[:, 1:], signatures[:, inwards]),
    )
