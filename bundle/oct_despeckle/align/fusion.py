"""Self-fusion: the weighted mean of a scan and its registered neighbours, the atlases.

Each function takes atlases (count, rows, columns) with the target first and NaN where one has nothing to show, and
returns weights of that shape, up to a common factor at each pixel.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import uniform_filter

from oct_despeckle.align.registration import resize
from oct_despeckle.arrays import Floats

PATCH = 11


def patch_weights(atlases: Floats) -> Floats:
    """An atlas counts fully where it differs from the target by no more than their noise would.

    Differences are averaged over patches of about 3 and 7 pixels. At the smaller size the target is also compared
    with all the atlases together, whose mean has little noise, so that a lesion in the target alone keeps them out.
    """
    difference = np.nan_to_num(atlases[1:] - atlases[0])
    rows, columns = difference.shape[1:]
    half = resize(difference, (-(-rows // 2), -(-columns // 2)), "area")

    def excess(image: Floats, size: int, allowed: float) -> Floats:
        smooth = uniform_filter(uniform_filter(image, size, axes=(1, 2)), 2, axes=(1, 2), origin=size % 2 - 1)
        usual = 1.4826 * np.median(np.abs(smooth[:, ::3, ::3]), axis=(1, 2), keepdims=True) + 1e-6
        return np.maximum((smooth / usual) ** 2 - allowed**2, 0)

    surprise = excess(half, 3, 2.0) + excess(half.mean(axis=0, keepdims=True), 2, 2.6)
    weights = resize(np.exp(-np.minimum(surprise / 3, 15)), (rows, columns), "bilinear")
    return np.concatenate([np.ones_like(atlases[:1]), weights])


def joint_weights(atlases: Floats) -> Floats:
    """The paper's joint label fusion (Wang et al., 2013), with its authors' settings.

    With patches of n = 11 x 11 pixels, each standardised, and dᵢ = |target - atlasᵢ|:
    Mᵢⱼ = (dᵢ·dⱼ / (n - 1))² + 30 δᵢⱼ, and w ∝ M⁻¹1. The weights are then averaged over the patch.
    """
    count, rows, columns = atlases.shape
    filled = torch.from_numpy(np.where(np.isnan(atlases), atlases[0], atlases))
    patches = F.pad(filled, [PATCH // 2] * 4, mode="reflect").unfold(1, PATCH, 1).unfold(2, PATCH, 1)
    weights = np.empty_like(atlases)
    for row in range(rows):  # one row of patches stays in the cache
        values = patches[:, row].reshape(count, columns, -1).transpose(0, 1)
        values = values - values.mean(dim=2, keepdim=True)
        values = values / (values.norm(dim=2, keepdim=True) / (PATCH**2 - 1) ** 0.5).clamp(min=1e-6)
        d = (values - values[:, :1]).abs()
        w = torch.linalg.solve((d @ d.mT / (PATCH**2 - 1)) ** 2 + 30 * torch.eye(count), torch.ones(columns, count))
        weights[:, row] = (w / w.sum(dim=1, keepdim=True)).T.numpy()
    return uniform_filter(weights, PATCH, axes=(1, 2), mode="mirror")


def equal_weights(atlases: Floats) -> Floats:
    """The registered mean."""
    return np.ones_like(atlases)


WEIGHTS: dict[str, Callable[[Floats], Floats]] = {"patch": patch_weights, "joint": joint_weights, "mean": equal_weights}


def fuse(atlases: Floats, weights: str, *, include_target: bool = True) -> Floats:
    """The fused scan. Without the target, its noise is independent of the target's; it is NaN where nothing is left."""
    if len(atlases) == 1:
        return atlases[0] if include_target else np.full_like(atlases[0], np.nan)
    used = slice(0 if include_target else 1, None)
    present = ~np.isnan(atlases[used])
    weight = WEIGHTS[weights](atlases)[used] * present
    with np.errstate(invalid="ignore"):
        return (weight * np.where(present, atlases[used], 0)).sum(axis=0) / weight.sum(axis=0)
