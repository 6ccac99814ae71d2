"""How strong the speckle in a scan is, measured from the scan alone."""

import math

import numpy as np
import torch
from torch import Tensor

from oct_despeckle.arrays import Floats
from oct_despeckle.batches import median, pick, shared

BLOCK = 16
#: A scan needs this many rows and columns to have a second difference two pixels apart.
SMALLEST_SIDE = 5


def curvature(scans: Tensor, lag: int) -> Tensor:
    """Six times the second difference along both axes, which cancels layers and shadows and keeps white noise."""
    trim = 2 - lag
    scans = scans[:, trim : scans.shape[1] - trim, trim : scans.shape[2] - trim]
    rows = scans[:, : -2 * lag].sub(scans[:, lag:-lag], alpha=2).add_(scans[:, 2 * lag :])
    return rows[:, :, : -2 * lag].sub(rows[:, :, lag:-lag], alpha=2).add_(rows[:, :, 2 * lag :])


def _blocks(images: Tensor) -> Tensor:
    """A view of the whole blocks, (scans, down, height, across, width)."""
    rows, columns = images.shape[1:]
    height, width = min(BLOCK, rows), min(BLOCK, columns)
    whole = images[:, : rows // height * height, : columns // width * width]
    return whole.unflatten(2, (-1, width)).unflatten(1, (-1, height))


def _block_means(images: Tensor) -> Tensor:
    return _blocks(images).mean(dim=2).mean(dim=3).flatten(1)


def _block_noise(scans: Tensor) -> Tensor:
    """(scans, blocks), with NaN for a block that has blank or invalid pixels.

    Speckle grains are wider than a pixel, so differences are taken two pixels apart. A smooth image has those too,
    which is why the figure is capped by the differences one pixel apart.
    """
    near, far = curvature(scans, 1).abs_(), curvature(scans, 2).abs_()
    sigma = torch.minimum(_block_means(far), 2.5 * _block_means(near)) * (math.sqrt(math.pi / 2) / 6)
    return sigma.masked_fill_(sigma.isinf() | (_block_means(far.sign_()) <= 0.75), torch.nan)


def _block_levels(scans: Tensor) -> Tensor:
    """The median grey level of each block. It only weighs the block, for which a quarter of the pixels is enough."""
    return median(_blocks(scans[:, 2:-2, 2:-2])[:, :, ::2, :, ::2].transpose(2, 3).flatten(3).flatten(1, 2))


def noise_of(scans: Tensor) -> Tensor:
    """The standard deviation of the noise in the tissue of each of (scans, rows, columns), or 0 if it is blank.

    It is the median of the blocks. They count by their brightness, so the amount of empty background does not matter.
    """
    if min(scans.shape[1:]) < SMALLEST_SIDE:
        return scans.new_zeros(len(scans))
    sigma, order = _block_noise(scans).sort()
    level = _block_levels(scans).gather(1, order).double().masked_fill_(sigma.isnan(), torch.nan)
    brightness = (level - level.nanquantile(0.1, dim=1, keepdim=True)).clamp_(min=0) + 1e-6
    weights = (brightness**1.5).nan_to_num_().cumsum(dim=1)
    return pick(sigma, (weights < weights[:, -1:] / 2).sum(dim=1)).nan_to_num()


def typical_noise(scans: Tensor) -> float:
    """The median over those of the scans that are not blank."""
    levels = [level for level in noise_of(scans).tolist() if level > 0]
    return float(np.median(levels)) if levels else 0.0


def _as_batch(scans: Floats | list[Floats]) -> Tensor:
    array = np.asarray(scans)
    return shared(array.astype(np.result_type(array.dtype, np.float32), copy=False))


def local_noise(scan: Floats) -> tuple[Floats, Floats]:
    """The noise and the median grey level of each of an array's blocks that has no blank or invalid pixels."""
    if min(scan.shape) < SMALLEST_SIDE:
        return np.empty(0), np.empty(0)
    sigma, level = (measure(_as_batch(scan[None]))[0].numpy() for measure in (_block_noise, _block_levels))
    return sigma[~np.isnan(sigma)], level[~np.isnan(sigma)]


def estimate_noise(scan: Floats) -> float:
    """`noise_of` one array, in its units."""
    return float(noise_of(_as_batch(scan[None])))


def volume_noise(scans: list[Floats]) -> float:
    """`typical_noise` of arrays."""
    return typical_noise(_as_batch(scans))
