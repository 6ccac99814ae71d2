"""Small lesions. Bright ones lie anywhere, so that no prior about where they belong can erase one."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import log_uniform

#: One lesion to a square of this side in each scan, in the patches that have any.
SPACING_PX = 110
#: The Gaussian sigmas of bright and dark lesions, in pixels. Smaller dark ones would look like speckle's own nulls.
SIZES = {True: (0.9, 3.2), False: (1.8, 3.6)}
#: From this many standard errors a lesion can be told from speckle in a lone scan.
DETECTABLE = 5.5
#: The share of lesions that are fainter. Without them, a network restores any chance clump as a full lesion.
FAINT_SHARE = 0.25
#: Dark lesions lie at least this share of the way from empty space to the brightest layer.
TISSUE_LEVEL = 0.3
#: Which scan holds a lesion, counted from the one being despeckled. Near ones tempt a network most to copy them.
PLACES = (0, 0, 0, 0, 0, -1, -1, 1, 1, -2, 2, -3, 3, -6, 6)


class Lesions(NamedTuple):
    contrast: Floats  # to add to the anatomy, (scans, rows, columns)
    footprint: Floats  # (rows, columns), from 0 to 1: where it matters most that the result is right


def likeness(anatomy: Floats, target: int, noise: float) -> float:
    """From 0 to 1, how well the scans beside `target` show what it holds, given their `noise`."""
    beside = [index for index in (target - 1, target + 1) if 0 <= index < len(anatomy)]
    if not beside:
        return 0.0
    mismatch = uniform_filter(anatomy[beside, ::2, ::2] - anatomy[target, ::2, ::2], (1, 2, 4))
    return float(1 / (1 + (mismatch.std() / (0.2 * noise + 1e-6)) ** 4))


def _blob(rng: np.random.Generator, shape: tuple[int, ...], centre: Floats, size: float) -> Floats:
    """A round or oval spot with a peak of 1; one in five has a sharp rim."""
    stretch = log_uniform(rng, 0.8, 1.4)
    down, across = (
        np.exp(-np.minimum(((np.arange(side) - middle) / sigma) ** 2 / 2, 20)).astype(np.float32)
        for side, middle, sigma in zip(shape, centre, (size / stretch, size * stretch), strict=True)
    )
    blob = np.outer(down, across)
    return np.tanh(3 * blob**2) if rng.random() < 0.2 else blob


def _own_weight(scans: int, bright: bool, alike: float) -> float:
    """Stressing a scan's own lesion teaches invention too, unless neighbours show that it is not the anatomy's."""
    if scans == 1:
        return 1.0
    return max(0.26 * alike, 0.03) if bright else 0.03


def draw_lesions(rng: np.random.Generator, anatomy: Floats, target: int, noise: float) -> Lesions:
    """Lesions in and around the scan `target` of `anatomy`, from 2 to 20 standard errors out of `noise`.

    Most lie in one scan alone. Those that cannot be told from speckle leave no footprint.
    """
    scans, *shape = anatomy.shape
    lesions = Lesions(np.zeros(anatomy.shape, np.float32), np.zeros(shape, np.float32))
    if rng.random() > 0.55:
        return lesions
    alike, (empty, brightest) = likeness(anatomy, target, noise), np.percentile(anatomy[target, ::2, ::4], [3, 99])
    least = DETECTABLE - alike  # neighbours that show what lies under a lesion make it easier to see
    for _ in range(rng.poisson((2.2 if scans == 1 else 7) * np.prod(shape) / SPACING_PX**2)):
        bright, centre = bool(rng.random() < 0.5), rng.uniform(0, shape)
        place = int(np.clip(target + rng.choice(PLACES), 0, scans - 1))
        blob = _blob(rng, tuple(shape), centre, log_uniform(rng, *SIZES[bright]))
        standard_error = noise / float(np.linalg.norm(blob) + 1)
        strength = rng.uniform(2, least) if rng.random() < FAINT_SHARE else log_uniform(rng, least, 20)
        peak = min(strength * standard_error, 0.9)
        if not bright:
            level = float(np.vdot(anatomy[place], blob) / blob.sum()) - empty
            peak = min(peak, 1.3 * level) if level > TISSUE_LEVEL * (brightest - empty) else 0.0
        extent = 0.2 if rng.random() < 0.93 else rng.uniform(0.6, 2)
        along = np.exp(-(((np.arange(scans) - place) / extent) ** 2) / 2)
        for index in np.flatnonzero(along > 0.01):
            lesions.contrast[index] += float(along[index] * (peak if bright else -peak)) * blob
        weight = _own_weight(scans, bright, alike) if along[target] > 0.01 else 1.0
        np.maximum(lesions.footprint, blob * weight * (peak >= least * standard_error), out=lesions.footprint)
    return lesions
