"""What turns a user's raw scans into training targets, besides registration and self-fusion."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform
from scipy.ndimage import gaussian_filter, maximum_filter, uniform_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.intensity.scale import fit_scale

#: The Gaussian sigma, in pixels, of the smallest lesions that can be told from speckle.
LESION_SIZE = 1.5


def _spread(image: Floats) -> float:
    """The standard deviation of the noise, whatever stands out of it."""
    return float(1.4826 * np.median(np.abs(image[::2, ::2])))


def masking(residual: Floats) -> float:
    """The white noise that would hide a small lesion as well as the speckle in `residual`, a scan less its target.

    A Gaussian of sigma s divides white noise by 2·√π·s, and coarse speckle by less. A fifth is taken off for the
    neighbours' noise and mismatch, which the residual holds too.
    """
    return 0.8 * _spread(gaussian_filter(np.nan_to_num(residual), LESION_SIZE)) * 2 * np.pi**0.5 * LESION_SIZE


def _broad_mismatch(residual: Floats) -> Floats:
    """What persists along the layers beyond what speckle would, by a Wiener filter: anatomy the neighbours lack."""
    broad = gaussian_filter(residual, (LESION_SIZE, 4 * LESION_SIZE))
    speckle_variance = _spread(gaussian_filter(residual, LESION_SIZE)) ** 2 / 4
    return broad * np.maximum(1 - 1.4 * speckle_variance / (uniform_filter(broad**2, (21, 81)) + 1e-12), 0)


class ScaleVolumed(Transform):
    """Adds "image": the scans "span" of "volume", in [-1, 1] on the scale of the whole volume."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scale = fit_scale(data["volume"])
        return {**data, "image": np.stack([scale.to_unit(scan) for scan in data["volume"][data["span"]]])}


class KeepOwnFeaturesd(Transform):
    """Gives each "label" back what its scan shows and its neighbours lack, where that stands out of the noise.

    Foci and capillaries often lie in one scan alone. A target without them would teach the network to erase them,
    and one with the neighbours' layers to blur the scan's.
    """

    def __init__(self, *, standard_errors: float = 4.0) -> None:
        self.standard_errors = standard_errors

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "label": np.stack([self.one(*pair) for pair in zip(data["image"], data["label"], strict=True)])}

    def one(self, scan: Floats, label: Floats) -> Floats:
        for size in (2 * LESION_SIZE, LESION_SIZE):
            residual = np.nan_to_num(scan - label)
            smooth = gaussian_filter(residual, size)
            stands_out = maximum_filter(np.abs(smooth) > self.standard_errors * _spread(smooth), round(3.3 * size))
            label = label + gaussian_filter(stands_out.astype(np.float32), 1) * gaussian_filter(residual, 1)
        return label + _broad_mismatch(np.nan_to_num(scan - label))
