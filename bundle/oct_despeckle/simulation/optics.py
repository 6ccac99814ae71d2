"""From a flat retina to what the scanner sees: the curve of the eye, its motion, and the beam's blur."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter

from oct_despeckle.arrays import Floats


def displace(image: Floats, down: Floats, right: Floats | float = 0.0) -> Floats:
    """Move the A-scans of (scans, rows, columns) by fractions of a pixel; the shifts broadcast against the image."""
    _, rows, columns = image.shape
    z = (np.arange(rows)[:, None] - down + 0.5) * 2 / rows - 1
    x = (np.arange(columns) - right + 0.5) * 2 / columns - 1
    grid = np.stack([np.broadcast_to(axis.astype(np.float32), image.shape) for axis in (x, z)], axis=-1)
    source = torch.from_numpy(image.astype(np.float32))[:, None]
    return F.grid_sample(source, torch.from_numpy(grid), "bicubic", "border", align_corners=False)[:, 0].numpy()


def blur(image: Floats, sigma_px: tuple[float, float]) -> Floats:
    return gaussian_filter(image, sigma_px, axes=(-2, -1), truncate=3)
