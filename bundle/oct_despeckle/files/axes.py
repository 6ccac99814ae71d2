"""Which axis is depth, which runs along a B-scan, and which counts the scans."""

from dataclasses import replace

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.files.layers import LAYERED, Layers, find_layers
from oct_despeckle.files.registry import PAGED
from oct_despeckle.files.volume import ORDER, Volume

#: How many times stronger one axis's evidence must be than another's: to be chosen, and to overrule a format's custom.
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


def _thinned(array: Array) -> Array:
    return array[tuple(slice(None, None, max(1, side // 96)) for side in array.shape)]


def _layers_of_pages(array: Array, axes: str) -> list[Layers]:
    """In a few of the B-scans that these axes would give, blank ones aside."""
    frames = Volume(array, axes).frames[0]
    found = (find_layers(frame) for frame in frames[len(frames) // 10 :: len(frames) // 5 + 1])
    return [layers for layers in found if layers != Layers()] or [Layers()]


def _depth_ratio(array: Array, axes: str) -> float:
    """How many times better the layers fit these axes than they would with depth and width exchanged."""
    return float(np.median([layers.down / layers.across for layers in _layers_of_pages(array, axes)]))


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
    # Layers within each scan settle the depth axis, however much the scans' brightness varies.
    has_pages = usual and min(array.shape[usual.index(letter)] for letter in "dw") >= 32
    if has_pages and _depth_ratio(array, usual) > OVERRULING:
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


def _guess_2d(array: Array, usual: str) -> str:
    """A steep retina can look as if it lay on its side, but its bright band still crosses every column."""
    axes = usual or "dw"
    layers = find_layers(array if axes == "dw" else array.T)
    if layers.across > (OVERRULING if usual else CLEAR_DEPTH) * layers.down:
        is_band_across = layers.band_across > layers.band
        return axes[::-1] if is_band_across else usual
    return axes if layers.down > CLEAR_DEPTH * layers.across else usual


def guess_axes(array: Array, usual: str) -> str:
    """The axes that the data shows, the `usual` ones where it does not say otherwise, or "" if neither helps."""
    if array.ndim == 2:
        return _guess_2d(array, usual)
    if array.ndim == 3:
        return _guess_3d(array, usual)
    repeat = usual.index("r") if usual else 3
    if array.shape[repeat] > min(array.shape) and array.shape[repeat] > 16:
        repeat, usual = int(np.argmin(array.shape)), ""
    rest = _guess_3d(np.moveaxis(array, repeat, 0)[0], usual.replace("r", ""))
    return rest and rest[:repeat] + "r" + rest[repeat:]


def _fitted(flag: str, count: int) -> str:
    """The flag less its repeats and then its scans, for an array with fewer axes; "" if the array has more."""
    for letter in "rs":
        flag = flag if len(flag) <= count else flag.replace(letter, "")
    return flag if len(flag) == count else ""


def _same_scans(axes: str, other: str) -> bool:
    """Whether both put depth and width in the same places, and so differ at most in what they call repeats."""
    return all(axes.find(letter) == other.find(letter) for letter in "dw")


def _guessed(volume: Volume) -> Volume:
    usual, array = volume.usual_axes, volume.array
    axes = usual if volume.panel else guess_axes(array, usual)
    if not axes and (array == array.flat[0]).all():  # a constant image passes through either way
        axes = ORDER[-array.ndim :]
    if not axes:
        raise InputError(f"cannot tell the axes of shape {array.shape} apart; {HINT}")
    volume = replace(volume, axes=axes)
    if usual and not _same_scans(axes, usual):
        return volume.doubting(f"its layers show the axes {axes}, not the usual {usual}; --axes settles it")
    return volume


def _shown_axes(volume: Volume) -> str:
    """The guess, if the B-scans that it gives have clear layers."""
    if volume.panel:
        return volume.usual_axes
    axes = guess_axes(volume.array, volume.usual_axes)
    pages = _layers_of_pages(volume.array, axes) if axes else [Layers()]
    return axes if np.median([layers.down for layers in pages]) > LAYERED else ""


def _flagged(volume: Volume, flag: str) -> Volume:
    """The user's axes hold, unless the file is made of pictures whose own layers confirm that they are upright."""
    axes, usual = _fitted(flag, volume.array.ndim), volume.usual_axes
    if not axes:
        return _guessed(volume).noting(f"--axes {flag} is passed over: it has {volume.array.ndim} axes")
    if usual and _same_scans(axes, usual):
        return replace(volume, axes=axes)
    shown = _shown_axes(volume)
    is_for_stacks = volume.array.ndim == 2 and axes != flag
    if volume.format in PAGED and (is_for_stacks or shown == usual):
        return _guessed(volume).noting(f"--axes {flag} is passed over: pictures have depth down their rows")
    volume = replace(volume, axes=axes)
    if shown and not _same_scans(axes, shown):
        return volume.doubting(f"--axes {flag} is followed, but its layers show {shown}")
    return volume.noting(f"--axes {flag} is followed, in place of the usual {usual}") if usual and not shown else volume


def orient(volume: Volume, axes: str | None) -> Volume:
    """The volume with its axes named: by its format, or else by the user, or else from its data."""
    if not axes:
        return volume if volume.axes else _guessed(volume)
    flag = parse_axes(axes)
    if not volume.axes:
        return _flagged(volume, flag)
    fitted = _fitted(flag, volume.array.ndim)
    if fitted != volume.axes and _same_scans(fitted, volume.axes):  # no format says that its frames are not repeats
        return replace(volume, axes=fitted, spacing=(None, *volume.spacing[1:]))
    return volume.noting(f"--axes {flag} is passed over: the file states {volume.axes}")
