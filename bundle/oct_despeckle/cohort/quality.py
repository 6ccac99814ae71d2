"""Figures that show, without a reference, whether despeckling did harm. Every scan of a volume has its say.

Speckle is uncorrelated beyond a few pixels and between scans, and anatomy is not. So the figures are mostly
correlations in what was removed, taken on patches, which average the speckle down and make the work small.
"""

from collections import deque
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.intensity.enlargement import resample
from oct_despeckle.intensity.scale import Scale

#: Rows and columns of a patch: thin enough for a layer, and wide enough to average speckle.
PATCH = (2, 8)
#: Patches are compared this many apart, so that no grain of speckle lies in both.
APART = 2
#: Figures on single pixels come from one row in so many.
ROW_STEP = 4
#: Jumps in depth are measured on bands of so many rows, which is more than most jumps.
DEPTH_BAND = 4
#: A smaller scan has too few patches to be judged.
SMALLEST_SIDE = 32
#: En-face slabs under the surface: how many, and the patches in the depth of each.
SLABS, SLAB_DEPTH = 4, 5
#: Figures that run across scans need so many. Fewer would leave them to chance.
LEAST_SCANS = 10
#: The order of a longer volume is judged at this many places, so that the work grows only with its length.
SCANS_FOR_ORDER = 256
#: Chance makes two halves of a volume agree as much as they differ. This many times more is no chance.
JITTER_AGREEMENT = 2.0
#: In standard errors. It is high, as neighbouring rows are not independent and a volume has many scans.
BEYOND_CHANCE = 6.0
#: Levels this near to that of empty space count as dark.
DARK_MARGIN = 0.02
#: The range is from -1 to 1, so this turns a level into a percentage of it.
PERCENT = 50
#: Levels are cut off here, so that no fill value or hot pixel outweighs the tissue.
FURTHEST_LEVEL = 1.5
#: Levels this near are one value, but for the rounding of a resized scan.
EVEN = 1e-5
TINY = 1e-12


def residual_structure(residual: Floats) -> float:
    """The correlation between 5 x 15 patches of the removed part that lie side by side, 20 pixels apart.

    It is the benchmarks' figure for one scan: 0 means that only noise was removed.
    """
    patches = uniform_filter(residual - residual.mean(), (5, 15))
    energy = float((patches**2).mean())
    return float((patches[:, 20:] * patches[:, :-20]).mean()) / energy if energy and patches.shape[1] > 20 else 0.0


def levels(scan: Array, scale: Scale) -> Floats:
    """In about [-1, 1]. Unlike the network's input, bars and borders stay, so they cancel in before minus after."""
    values = scan.astype(np.result_type(scan.dtype.newbyteorder("="), np.float32), order="C")
    with np.errstate(all="ignore"):
        values = scale.logarithm(values) if scale.logarithm else values
        values -= (scale.low + scale.high) / 2
        values *= 2 / (scale.high - scale.low)
    if scan.dtype.kind == "f":
        values[np.isnan(values)] = -1
    return values.clip(-FURTHEST_LEVEL, FURTHEST_LEVEL, out=values).astype(np.float32, copy=False)


def _bands(image: Floats, rows: int) -> Floats:
    """The means of each so many rows."""
    return image[: len(image) // rows * rows].reshape(-1, rows, image.shape[1]).mean(axis=1)


def _strips(image: Floats) -> Floats:
    """The means of each `PATCH` of columns."""
    width = PATCH[1]
    columns = image[:, : image.shape[1] // width * width].reshape(-1, width)
    return (columns @ np.full(width, 1 / width, np.float32)).reshape(len(image), -1)


def tissue_level(clean: Floats) -> tuple[float, float]:
    """The level of empty space in a smooth scan, and that above which there is surely tissue."""
    ordered = np.sort(clean[::2, ::2], axis=None)
    dark, bright = float(ordered[ordered.size // 5]), float(ordered[ordered.size * 49 // 50])
    return dark, dark + 0.4 * (bright - dark)


def surface(clean: Floats, level: float) -> Array:
    """For each column, the first of two rows above `level`."""
    above = clean > level
    return (above[:-1] & above[1:]).argmax(axis=0)


def under(image: Floats, top: Array, depth: int) -> Floats:
    """`depth` rows from each column's `top` down."""
    return np.take_along_axis(image, np.minimum(top + np.arange(depth)[:, None], len(image) - 1), axis=0)


def _power(values: Floats) -> float:
    return float(np.vdot(values, values)) / max(values.size, 1)


def _grain(rows: Floats) -> Floats:
    """Each pixel less the mean of those two to its sides, which cancels layers. It has the power of white noise."""
    return (rows[:, 2:-2] - (rows[:, 4:] + rows[:, :-4]) / 2) * np.float32((2 / 3) ** 0.5)


def _blur_terms(removed: Floats, curvature: Floats) -> tuple[float, float, float]:
    """A Gaussian blur removes σ² / 2 times the result's curvature, so σ² / 2 is the first of these over the second.

    The curvature is taken from the patches to either side, where it owes nothing to the speckle that was removed. The
    third figure is the first one's variance.
    """
    beside = (curvature[:, 2:] + curvature[:, :-2]) / 2
    products = removed[:, 1:-1] * beside
    return float(products.mean()), _power(curvature), _power(products) / products.size


def _speckle(noisy: Floats, clean: Floats, dark: float, tissue: float) -> dict[str, float]:
    """Sums over some rows, for the strength and shape of the input's grain and for what is left of it."""
    grain, level = _grain(noisy), clean[:, 2:-2] - np.float32(dark)
    in_tissue = level > tissue - dark
    bright = grain[in_tissue]
    return {
        "removed": float((noisy - clean).var()),
        "grain_before": _power(grain),
        "grain_after": _power(_grain(clean)),
        "grain_in_the_dark": _power(grain[level <= DARK_MARGIN]),
        "tissue_pixels": bright.size,
        "tissue_signal": level[in_tissue].sum(),
        "tissue_squares": bright @ bright,
        "tissue_cubes": (bright * bright) @ bright,
    }


def _is_inside(noisy: Floats) -> Array:
    """For each strip, whether it is clear of borders. A column of one value is no A-scan."""
    is_even = np.ptp(noisy[::ROW_STEP], axis=0, keepdims=True) < EVEN
    return _strips(is_even.astype(np.float32))[0] == 0


def _layout(clean: Floats, smooth: Floats, is_inside: Array) -> dict[str, Any]:
    """Which way the layers run, and how they go on from column to column. A border's edge is no layer."""
    blocks = _bands(smooth, PATCH[1] // PATCH[0])
    bands = _bands(clean, DEPTH_BAND)
    between = (bands[:, 2:] + bands[:, :-2]) / 2
    slope, offset = (between[2:] - between[:-2]) / (2 * DEPTH_BAND), (bands[:, 1:-1] - between)[1:-1]
    return {
        "brightness": smooth.mean(),
        "step_down": (np.abs(blocks[1:] - blocks[:-1]) * is_inside).mean(),
        "step_across": (np.abs(blocks[:, 1:] - blocks[:, :-1]) * (is_inside[1:] & is_inside[:-1])).mean(),
        "is_inside": is_inside,
        "jumps": (offset * slope).sum(axis=0) / ((slope * slope).sum(axis=0) + TINY),  # in depth, for each column
        "profile": np.concatenate([blocks.mean(axis=0), blocks.std(axis=0)]),  # motion in depth leaves both alone
    }


def _each_scan(before: Array, after: Array, scale: Scale) -> dict[str, Array]:
    """Small figures for each scan that is not blank, in the unit scale and at the speckle's own size."""
    shape, scans, last = scale.unit_shape(before.shape[1:]), [], deque[tuple[Floats, Floats]](maxlen=3)
    for number, pair in enumerate(zip(before, after, strict=True), 1):
        noisy, clean = (resample(levels(scan, scale), shape) for scan in pair)
        strips = _strips(clean)
        lost = _strips(noisy) - strips
        lost -= (shift := lost.mean())
        smooth, removed = _bands(strips, PATCH[0]), _bands(lost, PATCH[0])
        dark, tissue = tissue_level(smooth)
        figures = _speckle(noisy[::ROW_STEP], clean[::ROW_STEP], dark, tissue)
        if not figures["grain_before"]:
            continue
        last.append((smooth, removed))
        slabs = _bands(under(removed, surface(smooth, tissue), SLABS * SLAB_DEPTH), SLAB_DEPTH)
        across = _blur_terms(last[1][1], 2 * last[1][0] - last[0][0] - smooth) if len(last) == 3 else (0, 0, 0)
        scans.append(
            {
                **figures,
                **_layout(clean, smooth, _is_inside(noisy)),
                "number": number,
                "shift": -shift,
                "contrast": (smooth + removed).var(),
                "patch_power": _power(removed),
                "shared_power": (removed[:, APART:] * removed[:, :-APART]).mean(),
                "removed_slabs": slabs - slabs.mean(axis=1, keepdims=True),
                "blur": _blur_terms(lost[2:-2], (2 * strips[2:-2] - strips[4:] - strips[:-4]) / 4),
                "blur_across": across,
            }
        )
    return {name: np.array([scan[name] for scan in scans]) for name in (scans[0] if scans else ())}


def _sigma(terms: Array) -> Array:
    """From `_blur_terms` in the last axis. It is 0 where chance could account for it, as in a very small scan."""
    product, power, variance = terms.T
    return np.sqrt(2 * np.where(product > BEYOND_CHANCE * np.sqrt(variance), product, 0) / (power + TINY))


def _jitter(jumps: Floats) -> float:
    """In pixels: how far whole columns of (scans, columns) jump in depth, as whole scans do when the eye moves.

    Only what alternate stretches of scans agree on counts, and only if that is most of it. Noise differs between them.
    """
    stretches = np.array_split(jumps, 8)
    odd, even = (np.median(np.concatenate(stretches[start::2]), axis=0) for start in (0, 1))
    agreed, disputed = (float(np.median(np.abs(odd + sign * even))) / 2 for sign in (1, -1))
    return agreed if agreed > JITTER_AGREEMENT * disputed else 0.0


def _disorder(profiles: Floats) -> float:
    """How many times further a scan is from its two neighbours than from the two scans most like it."""
    ratios = []
    for index in np.unique(np.linspace(1, len(profiles) - 2, SCANS_FOR_ORDER).astype(int)):
        distances = np.square(profiles - profiles[index]).sum(axis=1) + TINY
        distances[index] = np.inf
        ratios.append((distances[index - 1] + distances[index + 1]) / np.partition(distances, 1)[:2].sum())
    return float(np.median(ratios))


def _linear_shift(before: Array, after: Array, scale: Scale) -> float:
    """In linear intensity it is the mean of the intensity that is kept, not of its log."""
    sums = np.zeros(2)
    for pair in zip(before, after, strict=True):
        changed = (pair[0] != pair[1]) & np.isfinite(pair[0])  # which leaves out fill values and NaN
        sums += [scan.sum(where=changed, dtype=np.float64) for scan in pair]
    return 2 * float(np.log(sums[1] / sums[0])) / (scale.high - scale.low) if sums.min() > 0 else 0.0


def _removal(each: dict[str, Array]) -> dict[str, float]:
    """How much was removed, and how much of that is not speckle."""
    shared, slabs, contrast = each["shared_power"], each["removed_slabs"], each["contrast"].mean() + TINY
    is_volume, grain = len(slabs) >= LEAST_SCANS, each["grain_before"].sum()
    between_scans = float((slabs[APART:] * slabs[:-APART]).mean()) if is_volume else 0.0
    blurs = _sigma(each["blur"])
    worst, most_blurred = int(shared.argmax()), int(blurs.argmax())
    return {
        "noise_removed": PERCENT * each["removed"].mean() ** 0.5,
        "grain_left": (each["grain_after"].sum() / grain) ** 0.5,
        "removed_to_grain": (each["removed"].sum() / grain) ** 0.5,
        "residual_structure": shared.sum() / (each["patch_power"].sum() + TINY),
        "contrast_removed": 100 * (max(shared.mean(), 0) / contrast) ** 0.5,
        "worst_scan": each["number"][worst],
        "worst_structure": shared[worst] / (each["patch_power"][worst] + TINY),
        "worst_contrast_removed": 100 * (max(shared[worst], 0) / contrast) ** 0.5,
        "blur": float(_sigma(each["blur"].sum(axis=0))),
        "most_blurred_scan": each["number"][most_blurred],
        "most_blur": blurs[most_blurred],
        "blur_across_scans": float(_sigma(each["blur_across"].sum(axis=0))) if is_volume else 0.0,
        "en_face_structure": between_scans / (_power(slabs) + TINY),
        "en_face_removed": 100 * (max(between_scans, 0) / contrast) ** 0.5,
    }


def _content(each: dict[str, Array], tallness: float) -> dict[str, float]:
    """How much the data looks like structural B-scans in their order. `tallness` is rows over columns."""
    pixels, signal, squares, cubes = (each[f"tissue_{n}"].sum() for n in ("pixels", "signal", "squares", "cubes"))
    spread = (squares / max(pixels, 1)) ** 0.5 + TINY
    figures = {
        "grain_skew": cubes / max(pixels, 1) / spread**3,
        "grain_to_signal": spread * pixels / (signal + TINY),
        "dark_grain": each["grain_in_the_dark"].mean() ** 0.5 / spread,
        # Few columns make any slope steep, so a tall scan is allowed for.
        "layering": (each["step_down"].sum() + TINY) / (each["step_across"].sum() + TINY) * max(tallness, 1) ** 0.5,
    }
    if len(each["number"]) < LEAST_SCANS:
        return figures
    return figures | {
        "column_jitter": _jitter(each["jumps"]),
        "scan_contrast": np.ptp(np.percentile(each["brightness"], [20, 80])) / (each["contrast"].mean() + TINY) ** 0.5,
        "disorder": _disorder(each["profile"][:, np.tile(each["is_inside"].all(axis=0), 2)]),
    }


def measure(before: Array, after: Array, scale: Scale) -> dict[str, float]:
    """Figures for (scans, rows, columns), or none if the scans are blank or too small. See `verdict` for their use."""
    rows, columns = scale.unit_shape(before.shape[1:])
    if min(rows, columns) < SMALLEST_SIDE or not (each := _each_scan(before, after, scale)):
        return {}
    shift = _linear_shift(before, after, scale) if scale.linear else each["shift"].mean()
    figures = {"noise": PERCENT * scale.noise, "mean_shift": PERCENT * shift, **_removal(each)}
    figures |= _content(each, rows / columns)
    return {name: round(np.nan_to_num(value).item(), 3) for name, value in figures.items()}
