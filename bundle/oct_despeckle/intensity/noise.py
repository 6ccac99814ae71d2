"""How strong the speckle in a scan is, measured from the scan alone."""

import numpy as np

from oct_despeckle.arrays import Floats

BLOCK = 16


def curvature(scan: Floats, lag: int) -> Floats:
    """The second difference along both axes. It cancels layers and shadows, and keeps the variance of white noise."""
    rows = scan[: -2 * lag] - 2 * scan[lag:-lag] + scan[2 * lag :]
    mixed = (rows[:, : -2 * lag] - 2 * rows[:, lag:-lag] + rows[:, 2 * lag :]) / 6
    trim = 2 - lag
    return mixed[trim : mixed.shape[0] - trim, trim : mixed.shape[1] - trim]


def _blocks(image: Floats) -> Floats:
    """One row for each whole block of the image."""
    height, width = min(BLOCK, image.shape[0]), min(BLOCK, image.shape[1])
    down, across = image.shape[0] // height, image.shape[1] // width
    tiles = image[: down * height, : across * width].reshape(down, height, across, width)
    return tiles.swapaxes(1, 2).reshape(down * across, -1)


def local_noise(scan: Floats) -> tuple[Floats, Floats]:
    """The noise and the median grey level of each block that has no blank or invalid pixels.

    Speckle grains are wider than a pixel, so differences are taken two pixels apart. A smooth image has those too,
    which is why the figure is capped by the differences one pixel apart.
    """
    if min(scan.shape) < 5:
        return np.empty(0), np.empty(0)
    near, far, grey = _blocks(curvature(scan, 1)), _blocks(curvature(scan, 2)), _blocks(scan[2:-2, 2:-2])
    sigma = np.minimum(np.abs(far).mean(axis=1), 2.5 * np.abs(near).mean(axis=1)) * np.sqrt(np.pi / 2)
    usable = np.isfinite(sigma) & ((far == 0).mean(axis=1) < 0.25)
    return sigma[usable], np.median(grey[usable], axis=1)


def estimate_noise(scan: Floats) -> float:
    """The standard deviation of the noise in a scan's tissue, in the scan's units.

    Blocks count by their brightness, so the amount of empty background does not matter.
    """
    sigma, level = local_noise(scan)
    if not sigma.size:
        return 0.0
    brightness = np.maximum(level - np.percentile(level, 10), 0) + 1e-6
    return float(np.quantile(sigma, 0.5, weights=brightness**1.5, method="inverted_cdf"))


def volume_noise(scans: list[Floats]) -> float:
    """The median over those of the scans that are not blank."""
    levels = [level for level in map(estimate_noise, scans) if level > 0]
    return float(np.median(levels)) if levels else 0.0
