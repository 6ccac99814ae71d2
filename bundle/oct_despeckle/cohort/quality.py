"""Figures that show, without a reference, whether despeckling did harm. Every scan of a volume has its say.

Speckle is uncorrelated beyond a few pixels and between scans, and anatomy is not. So the figures are mostly
correlations in what was removed, taken on patches, which average the speckle down and make the work small.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.intensity.scale import Scale, as_float

#: Rows and columns of a patch: thin enough for a layer, and wide enough to average speckle.
PATCH = (2, 8)
#: Patches are compared this many apart, so that no grain of speckle lies in both.
APART = 2
#: A smaller scan has too few patches to be judged.
SMALLEST_SIDE = 32
#: En-face slabs under the surface: how many, and the patches in the depth of each.
SLABS, SLAB_DEPTH = 4, 5
#: The order of the scans is judged from at least the first and at most the second many.
SCANS_FOR_ORDER = (12, 256)
#: The range is from -1 to 1, so this turns a level into a percentage of it.
PERCENT = 50
TINY = 1e-12


def residual_structure(residual: Floats) -> float:
    """The correlation between 5 x 15 patches of the removed part that lie side by side, 20 pixels apart.

    It is the benchmarks' figure for one scan: 0 means that only noise was removed.
    """
    patches = uniform_filter(residual - residual.mean(), (5, 15))
    energy = float((patches**2).mean())
    return float((patches[:, 20:] * patches[:, :-20]).mean()) / energy if energy and patches.shape[1] > 20 else 0.0


def binned(image: Floats, down: int, across: int) -> Floats:
    """The means of whole patches of this size."""
    rows, columns = image.shape[0] // down, image.shape[1] // across
    bands = image[: rows * down, : columns * across].reshape(rows, down, -1).sum(axis=1)
    return bands.reshape(rows, columns, across) @ np.full(across, 1 / (down * across), np.float32)


def surface(clean: Floats) -> Array:
    """For each column of a smooth scan, the first row that is nearer to the brightest tissue than to empty space."""
    dark, bright = np.quantile(clean[::2, ::2], [0.2, 0.98])
    above = clean > dark + 0.4 * (bright - dark)
    return (above[:-1] & above[1:]).argmax(axis=0)


def under(image: Floats, top: Array, depth: int) -> Floats:
    """`depth` rows from each column's `top` down."""
    return np.take_along_axis(image, np.minimum(top + np.arange(depth)[:, None], len(image) - 1), axis=0)


def _power(values: Floats) -> float:
    return float(np.vdot(values, values)) / max(values.size, 1)


def _grain(scan: Floats) -> float:
    """The power of the second difference along a few rows, which cancels layers."""
    rows = scan[::8]
    return _power(rows[:, 4:] - 2 * rows[:, 2:-2] + rows[:, :-4]) / 6


@dataclass(frozen=True, slots=True)
class ScanFigures:
    """Powers and means in the unit scale, and two small en-face lines."""

    shift: float
    removed: float  # the power of before minus after
    third_moment: float
    grain_before: float
    grain_after: float
    patch_power: float  # of the removed part's patches
    shared_power: float  # what patches `APART` have of that in common
    contrast: float  # the variance of the input's patches
    change_down: float  # the power of the input's steps between square blocks
    change_across: float
    removed_slabs: Floats
    profile: Floats  # brightness and thickness along the scan, which motion in depth leaves alone


def _scan_figures(noisy: Floats, clean: Floats) -> ScanFigures:
    residual = noisy - clean
    shift = -float(residual.mean())
    patches, smooth = binned(residual, *PATCH) + np.float32(shift), binned(clean, *PATCH)
    blocks = binned(smooth + patches, PATCH[1] // PATCH[0], 1)
    sample = residual[::4].ravel() + np.float32(shift)
    slabs = under(patches, surface(smooth), SLABS * SLAB_DEPTH).reshape(SLABS, SLAB_DEPTH, -1).mean(axis=1)
    return ScanFigures(
        shift=shift,
        removed=_power(sample),
        third_moment=float(np.dot(sample * sample, sample)) / sample.size,
        grain_before=_grain(noisy),
        grain_after=_grain(clean),
        patch_power=_power(patches),
        shared_power=float((patches[:, APART:] * patches[:, :-APART]).mean()),
        contrast=float((smooth + patches).var()),
        change_down=_power(blocks[2:] - blocks[:-2]),
        change_across=_power(blocks[:, 2:] - blocks[:, :-2]),
        removed_slabs=slabs - slabs.mean(axis=1, keepdims=True),
        profile=np.concatenate([blocks.mean(axis=0), blocks.std(axis=0)]),
    )


def _disorder(profiles: Floats) -> float:
    """How many times further a scan is from its nearer neighbour than from the most similar scan of all."""
    if len(profiles) < SCANS_FOR_ORDER[0]:
        return 1.0
    ratios = []
    for index in np.unique(np.linspace(1, len(profiles) - 2, SCANS_FOR_ORDER[1]).astype(int)):
        distances = np.square(profiles - profiles[index]).sum(axis=1) + TINY
        distances[index] = np.inf
        ratios.append((distances[index - 1] + distances[index + 1]) / np.partition(distances, 1)[:2].sum())
    return float(np.median(ratios))


def _linear_shift(before: Array, after: Array, scale: Scale) -> float:
    """In linear intensity it is the mean of the intensity that is kept, not of its log."""
    sums = np.zeros(2)
    for pair in zip(before, after, strict=True):
        noisy, clean = (as_float(scan[::2]) for scan in pair)
        changed = np.isfinite(noisy + clean) & (noisy != clean)  # which leaves out fill values
        sums += noisy.sum(where=changed, dtype=np.float64), clean.sum(where=changed, dtype=np.float64)
    return 2 * float(np.log(sums[1] / sums[0])) / (scale.high - scale.low) if sums.min() > 0 else 0.0


def measure(before: Array, after: Array, scale: Scale) -> dict[str, float]:
    """Figures for (scans, rows, columns), or none if the scans are too small. docs/cohorts.md explains them."""
    if min(scale.unit_shape(before.shape[1:])) < SMALLEST_SIDE:
        return {}
    scans = [_scan_figures(scale.to_unit(a), scale.to_unit(b)) for a, b in zip(before, after, strict=True)]

    def each(name: str) -> Floats:
        return np.array([getattr(scan, name) for scan in scans])

    def ratio(name: str, other: str) -> float:
        return float(each(name).sum() / (each(other).sum() + TINY))

    shared, slabs, removed = each("shared_power"), each("removed_slabs"), float(each("removed").mean())
    worst = int(shared.argmax())
    slab_shared = float((slabs[APART:] * slabs[:-APART]).mean()) if len(scans) > APART else 0.0
    figures = {
        "noise": PERCENT * scale.noise,
        "noise_removed": PERCENT * removed**0.5,
        "grain_left": ratio("grain_after", "grain_before") ** 0.5,
        "removed_to_grain": ratio("removed", "grain_before") ** 0.5,
        "residual_skew": each("third_moment").mean() / (removed**1.5 + TINY),
        "residual_structure": ratio("shared_power", "patch_power"),
        "contrast_removed": 100 * max(ratio("shared_power", "contrast"), 0) ** 0.5,
        "worst_scan": worst + 1,
        "worst_structure": shared[worst] / (scans[worst].patch_power + TINY),
        "worst_contrast_removed": 100 * (max(shared[worst], 0) / (each("contrast").mean() + TINY)) ** 0.5,
        "en_face_structure": slab_shared / (_power(slabs) + TINY),
        "en_face_removed": 100 * (max(slab_shared, 0) / (each("contrast").mean() + TINY)) ** 0.5,
        "mean_shift": PERCENT * (_linear_shift(before, after, scale) if scale.linear else each("shift").mean()),
        "layering": (each("change_down").sum() + TINY) / (each("change_across").sum() + TINY),
        "disorder": _disorder(each("profile")),
    }
    return {name: round(float(np.nan_to_num(value)), 3) for name, value in figures.items()}
