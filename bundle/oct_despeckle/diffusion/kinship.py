"""How a scan and each of its aligned neighbours compare: the measurements that a network bases its trust on."""

from functools import reduce
from typing import NamedTuple

import torch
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


def _block_means(scans: Tensor, row_step: int) -> Tensor:
    """Sums of slices, which a CPU works out three times faster than a pooling."""
    height, width = BLOCK
    scans = scans[:, :, : scans.shape[2] // height * height, : scans.shape[3] // width * width]
    bands = reduce(torch.add, (scans[:, :, start::height] for start in range(0, height, row_step)))
    for _ in range(width.bit_length() - 1):
        bands = bands[..., 0::2] + bands[..., 1::2]
    return bands * (row_step / (height * width))


def _curvature(scans: Tensor) -> Tensor:
    return scans[..., :-2] - 2 * scans[..., 1:-1] + scans[..., 2:]


def _noise_signature(scans: Tensor) -> Tensor:
    """The sign of the finest detail along a few rows. Anatomy has almost no say in it."""
    above, middle, below = (scans[:, :, start : scans.shape[2] - 2 + start : NOISE_ROW_STEP] for start in range(3))
    return _curvature(above - 2 * middle + below).sign()


def _total(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=(2, 3))


def _unit(images: Tensor) -> Tensor:
    """Scaled so that the `_total` of two is their correlation."""
    return images * (_total(images, images) + TINY).rsqrt()[:, :, None, None]


def _tissue_weight(blocks: Tensor) -> Tensor:
    """From 0 in empty space to 1 in the brightest layer, blurred so that the scan's own noise hardly counts."""
    level = F.avg_pool2d(blocks, 3, stride=1, padding=1, count_include_pad=False)
    level = level - level.amin(dim=(2, 3), keepdim=True)
    return level / (level.amax(dim=(2, 3), keepdim=True) + TINY) + TINY**0.5


def measure_kinship(scans: Tensor, row_step: int = 1) -> Kinship:
    """`scans` is (batch, 1 + neighbours, rows, columns): a scan, then its neighbours from first to last.

    With a `row_step` of 2 it reads half as much, and loses little, since a speckle grain is taller than a row.
    """
    blocks, signatures = _block_means(scans, row_step), _unit(_noise_signature(scans))
    blocks = blocks - blocks.mean(dim=(2, 3), keepdim=True)
    weight = _tissue_weight(blocks[:, :1])
    difference, detail = weight * (blocks[:, 1:] - blocks[:, :1]), _unit(weight[..., 1:-1] * _curvature(blocks))
    energy, log_spread = _total(difference, difference), (_total(blocks, blocks) + TINY).log() / 2
    before, after = signatures[:, 1:].chunk(2, dim=1)
    in_order = torch.cat([before, signatures[:, :1], after], dim=1)
    return Kinship(
        difference=(energy / _total(weight, weight)).sqrt(),
        persistence_across=_total(difference[..., 1:], difference[..., :-1]) / (energy + TINY),
        persistence_down=_total(difference[:, :, 1:], difference[:, :, :-1]) / (energy + TINY),
        shared_detail=_total(detail[:, 1:], detail[:, :1]),
        log_contrast=log_spread[:, 1:] - log_spread[:, :1],
        shared_noise=_total(signatures[:, 1:], signatures[:, :1]),
        noise_shared_inwards=_total(in_order[:, 1:], in_order[:, :-1]),
    )
