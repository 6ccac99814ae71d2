"""Figures and pictures that show, without a reference, whether despeckling did harm."""

import base64
import io

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.intensity.scale import fit_scale, sample_scans
from oct_despeckle.pictures import to_picture

WINDOW = (5, 15)
THUMBNAIL = 420


def residual_structure(residual: Floats) -> float:
    """The correlation between patches of the removed part that lie side by side, 20 pixels apart.

    Speckle is uncorrelated at that distance and layers are not, so 0 means that only noise was removed.
    """
    patches = uniform_filter(residual - residual.mean(), WINDOW)
    energy = float((patches**2).mean())
    return float((patches[:, 20:] * patches[:, :-20]).mean()) / energy if energy and patches.shape[1] > 20 else 0.0


def measure(before: Array, after: Array) -> dict[str, float]:
    """Figures for (scans, rows, columns), from three scans. Grey levels are percentages of the volume's range."""
    scale = fit_scale(before)
    pairs = zip(sample_scans(before, 3), sample_scans(after, 3), strict=True)
    residuals = [scale.to_unit(noisy) - scale.to_unit(clean) for noisy, clean in pairs]
    figures = {
        "noise_removed": 50 * np.mean([residual.std() for residual in residuals]),
        "residual_structure": np.mean([residual_structure(residual) for residual in residuals]),
        "mean_shift": -50 * np.mean([residual.mean() for residual in residuals]),
    }
    if scale.floor:  # in linear intensity it is the mean of the intensity that is kept, not of its log
        means = [np.nanmean(np.where(np.abs(v[len(v) // 2]) < 1e37, v[len(v) // 2], np.nan)) for v in (before, after)]
        figures["mean_shift"] = 100 * np.log(means[1] / means[0]) / (scale.high - scale.low)
    return {name: round(float(np.nan_to_num(value)), 3) for name, value in figures.items()}


def thumbnails(before: Array, after: Array) -> list[str]:
    """The middle scan before and after, and what was removed, as base64 JPEG."""
    scale = fit_scale(before)
    noisy, clean = (scale.to_unit(volume[len(volume) // 2]) for volume in (before, after))
    encoded = []
    for unit in (noisy, clean, (noisy - clean) / (3 * (noisy - clean).std() + 1e-6)):
        picture, buffer = to_picture(unit), io.BytesIO()
        picture.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
        picture.save(buffer, "JPEG", quality=75)
        encoded.append(base64.b64encode(buffer.getvalue()).decode())
    return encoded
