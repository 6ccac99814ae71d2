"""Image quality of one B-scan. docs/evaluation.md gives each formula. NaN pixels do not count."""

import numpy as np
import torch
from monai.metrics.regression import compute_ssim_and_cs
from scipy.ndimage import gaussian_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.evaluation.regions import Regions
from oct_despeckle.intensity.noise import local_noise


def psnr(scan: Floats, reference: Floats, data_range: float) -> float:
    return float(10 * np.log10(data_range**2 / np.nanmean((scan - reference) ** 2)))


def own_psnr(reference: Floats, data_range: float) -> float:
    """The PSNR that the noise-free truth would score against this reference, from an estimate of the latter's noise."""
    sigma, _ = local_noise(reference)
    return float(10 * np.log10(data_range**2 / np.mean(sigma**2))) if sigma.size else np.nan


def ssim(scan: Floats, reference: Floats, data_range: float) -> float:
    """Wang et al. (2004): an 11 x 11 Gaussian window of sigma 1.5."""
    pair = [torch.from_numpy(np.nan_to_num(image))[None, None] for image in (scan, reference)]
    local, _ = compute_ssim_and_cs(pair[0], pair[1], 2, (11, 11), (1.5, 1.5), data_range, "gaussian")
    return float(local[0, 0].numpy()[~np.isnan(scan + reference)[5:-5, 5:-5]].mean())


def region_figures(scan: Floats, regions: Regions) -> dict[str, float]:
    """SNR in dB, CNR and ENL, each the mean over the tissue regions."""
    background = regions.background.of(scan)
    mean, variance = np.array([[np.nanmean(box.of(scan)), np.nanvar(box.of(scan))] for box in regions.foreground]).T
    return {
        "snr": float(np.mean(10 * np.log10(mean**2 / np.nanvar(background)))),
        "cnr": float(np.mean(np.abs(mean - np.nanmean(background)) / np.sqrt((variance + np.nanvar(background)) / 2))),
        "enl": float(np.mean(mean**2 / variance)),
    }


def edge_figures(scan: Floats, raw: Floats) -> dict[str, float]:
    """How steep the layer boundaries still are, and how far they moved, against the raw scan.

    Both are smoothed along the layers, which quietens speckle and leaves boundaries sharp. Boundaries are picked, and
    weighted, from the raw scan's even columns and compared on its odd ones, so its noise favours no result.
    """
    width = raw.shape[1] // 2 * 2
    guide, before, after = (
        gaussian_filter(image, (1, 3)) for image in (raw[:, 0:width:2], raw[:, 1:width:2], scan[:, 1:width:2])
    )
    slope, slope_before, slope_after = (np.gradient(image, axis=0) for image in (guide, before, after))
    weight = np.nan_to_num(slope) * (np.abs(slope) >= np.nanpercentile(np.abs(slope), 95))
    steepness = np.nansum(weight * slope_before)
    return {
        "edge_preservation": float(np.nansum(weight * slope_after) / steepness),
        "boundary_shift": float(np.nansum(weight * (before - after)) / steepness),
    }


def lesion_grid(shape: tuple[int, ...], peak: float, sigma: float) -> Floats:
    """Gaussian spots, 48 pixels apart."""
    grid = np.zeros(shape, np.float32)
    grid[24::48, 24::48] = 1
    grid = gaussian_filter(grid, sigma)
    return peak * grid / (grid.max() or 1)


def share_kept(response: Floats, lesions: Floats) -> float:
    """How much of `lesions` shows in the change that they made to a result."""
    return float(np.nansum(response * lesions) / np.nansum(lesions**2 + 0 * response))
