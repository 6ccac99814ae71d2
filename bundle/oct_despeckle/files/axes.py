"""Which axis is depth, which runs along a B-scan, and which counts the scans."""

from dataclasses import replace

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import ORDER, Volume

#: How many times stronger one axis's evidence must be than another's.
CLEAR_DEPTH, CLEAR_SCANS, OVERRULING = 2.0, 1.08, 4.0
HINT = "give --axes, one letter an axis in the file's order: s scans, d depth, w width, r repeats (such as wds)"


def parse_axes(text: str) -> str:
    axes = "".join(letter for letter in str(text).lower() if letter not in ", ")
    if "".join(sorted(axes)) not in ("dw", "dsw", "drw", "drsw"):
        raise InputError(f"axes cannot be {text!r}; {HINT}")
    return axes


def _ranks(array: Array) -> Floats:
    """Values as ranks from 0 to 1, so that no grey scale or hot pixel matters; blank and invalid pixels are NaN."""
    values = array.astype(np.float32)
    values[~(np.abs(values) < 1e37)] = np.nan
    if np.isnan(values).all():
        return values
    sample = values.ravel()[:: values.size // 100_000 | 1]
    levels = np.unique(np.nanpercentile(sample, np.linspace(0, 100, 17)))
    ranks = np.interp(values, levels, np.linspace(0, 1, len(levels))).astype(np.float32)
    return np.where((values == np.nanmin(values)) | (values == np.nanmax(values)), np.nan, ranks)


def _profile_variance(ranks: Floats, axis: int) -> float:
    others = tuple(other for other in range(ranks.ndim) if other != axis)
    counts = (~np.isnan(ranks)).sum(axis=others)
    if not counts.any():
        return 0.0
    profile = np.nansum(ranks, axis=others) / np.maximum(counts, 1)
    variance = np.average((profile - np.average(profile, weights=counts)) ** 2, weights=counts)
    return float(max(variance - np.nanvar(ranks) / counts.mean(), 0))  # less what noise alone would give


def profile_strength(array: Array, axis: int) -> float:
    """How much the mean brightness varies along an axis. In a retina that is greatest in depth."""
    return _profile_variance(_ranks(array), axis)


def _thinned(array: Array) -> Array:
    return array[tuple(slice(None, None, max(1, side // 96)) for side in array.shape)]


def layering(scan: Array) -> float:
    """How many times more a 2-D image's brightness varies down its rows than across its columns."""
    ranks = _ranks(_thinned(scan))
    return (_profile_variance(ranks, 0) + 2e-4) / (_profile_variance(ranks, 1) + 2e-4)


def has_no_layers(image: Array) -> bool:
    """Whether a 2-D image that is not constant varies about as much across as down, as a fundus picture does."""
    return 1 / CLEAR_DEPTH < layering(image) < CLEAR_DEPTH and bool((image != image.flat[0]).any())


def _roughness(array: Array, axis: int, depth: int) -> float:
    """How much adjacent slices differ, once speckle is averaged down. The eye moves between scans, not within one."""
    slices = np.moveaxis(array, (axis, depth), (0, 1))
    margin = max(slices.shape[2] - 1024, 0) // 2  # more of a long volume would only cost memory
    slices = slices[..., margin : margin + 1024]
    starts = np.unique(np.linspace(0, len(slices) - 2, 24).astype(int))
    rows, columns = (side // 4 * 4 for side in slices.shape[1:])
    pairs = _ranks(np.stack([slices[starts, :rows, :columns], slices[starts + 1, :rows, :columns]]))
    steps = np.nan_to_num(pairs[1] - pairs[0]).reshape(len(starts), rows // 4, 4, columns // 4, 4)
    return float((steps.mean(axis=(2, 4)) ** 2).mean()) + 1e-12


def _scan_axis(array: Array, depth: int, usual: str) -> int | None:
    short, long = sorted((axis for axis in range(3) if axis != depth), key=lambda axis: array.shape[axis])
    if usual and usual[depth] == "d" and usual.index("s") == short:
        return short
    if array.shape[short] < 32 <= array.shape[long]:
        return short
    if min(array.shape) < 8:
        return None
    ratio = _roughness(array, short, depth) / _roughness(array, long, depth)
    lopsided = array.shape[long] > 1.5 * array.shape[short]  # a volume seldom has more scans than A-scans
    if ratio > (1 / CLEAR_SCANS if lopsided else CLEAR_SCANS):
        return short
    return long if 1 / ratio > (2 if lopsided else CLEAR_SCANS) else None


def _guess_3d(array: Array, usual: str) -> str:
    if usual:
        pages = np.moveaxis(array, [usual.index(letter) for letter in "sdw"], (0, 1, 2))
        # Layers within each scan settle the depth axis, however much the scans' brightness varies.
        if min(pages.shape[1:]) >= 32 and np.median([layering(page) for page in pages[:: len(pages) // 5 + 1]]) > 4:
            scan = _scan_axis(array, usual.index("d"), usual)
            return usual if scan in (None, usual.index("s")) else usual.translate(str.maketrans("sw", "ws"))
    ranks = _ranks(_thinned(array))
    strengths = [_profile_variance(ranks, axis) * (array.shape[axis] >= 16) + 2e-4 for axis in range(3)]
    depth = int(np.argmax(strengths))
    if strengths[depth] < CLEAR_DEPTH * sorted(strengths)[1]:
        return usual
    if usual and strengths[depth] < OVERRULING * strengths[usual.index("d")]:
        return usual
    scan = _scan_axis(array, depth, usual)
    if scan is None:
        return ""
    return "".join("d" if axis == depth else "s" if axis == scan else "w" for axis in range(3))


def guess_axes(array: Array, usual: str) -> str:
    """The axes that the data shows, the `usual` ones where it does not say otherwise, or "" if neither helps."""
    if array.ndim == 2:
        down = layering(array) ** (-1 if usual == "wd" else 1)
        if usual:
            return usual[::-1] if down < 1 / OVERRULING else usual
        return "dw" if down > CLEAR_DEPTH else "wd" if down < 1 / CLEAR_DEPTH else ""
    if array.ndim == 3:
        return _guess_3d(array, usual)
    repeat = usual.index("r") if usual else 3
    if array.shape[repeat] > min(array.shape) and array.shape[repeat] > 16:
        repeat, usual = int(np.argmin(array.shape)), ""
    rest = _guess_3d(np.moveaxis(array, repeat, 0)[0], usual.replace("r", ""))
    return rest and rest[:repeat] + "r" + rest[repeat:]


def orient(volume: Volume, axes: str | None) -> Volume:
    """The volume with its axes named: by the user, or else by its format, or else from its data."""
    if not 2 <= volume.array.ndim <= len(ORDER):
        raise InputError(f"has shape {volume.array.shape}, and scans have 2 to 4 axes")
    if axes:
        chosen = parse_axes(axes)
        chosen = chosen if len(chosen) == volume.array.ndim else chosen.replace("r", "")
        chosen = chosen if len(chosen) == volume.array.ndim else chosen.replace("s", "")
        if len(chosen) != volume.array.ndim:
            raise InputError(f"has {volume.array.ndim} axes, and --axes {axes} names fewer")
        return replace(volume, axes=chosen)
    chosen = volume.axes or guess_axes(volume.array, volume.usual_axes)
    if not chosen and (volume.array == volume.array.flat[0]).all():  # a constant image passes through either way
        chosen = ORDER[-volume.array.ndim :]
    if not chosen:
        raise InputError(f"cannot tell the axes of shape {volume.array.shape} apart; {HINT}")
    return replace(volume, axes=chosen)
