"""Scans that were enlarged for display, whose speckle is coarser than any the network knows."""

from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from oct_despeckle.arrays import Floats
from oct_despeckle.batches import shared
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.intensity.resizing import resized

SAMPLED_LINES = 96
SMALLEST_SIDE = 48
#: Below this factor the network does as well on the scan as it is.
LEAST_FACTOR = 1.4
#: Without the ripple that interpolation leaves, grain must be coarser than any device's own, and stronger than the
#: texture of a clean scan, as a share of the range.
SURE_FACTOR, SURE_NOISE = 2.75, 0.05
#: Band edges, as shares of the highest frequency, a quarter of an octave apart.
BANDS = 2 ** (np.arange(-20, 1) / 4)
#: The spectrum ends where it has fallen this far in an octave, and `KNEE_DB` further than in the octave before.
FALL_DB, KNEE_DB = 10.0, 4.0
#: Linear and cubic interpolation have fallen that far at this multiple of the original's highest frequency.
OVERSHOOT = 1.16
#: A ripple counts at this many times the median amplitude. Chance reaches about 5.
LEAST_RIPPLE = 12.0
#: Where to look for it, as multiples of the spectrum's factor. Coarse speckle in the original makes that too large.
RIPPLE_RANGE = (0.58, 1.15)
#: JPEG's blocks ripple at every multiple of an eighth, within this factor of each other.
JPEG_UNEVENNESS = 1.4


def resample(image: Floats, shape: Sequence[int]) -> Floats:
    """The image at another size, covering the same area."""
    return image if image.shape == tuple(shape) else resized(shared(image[None]), shape)[0].numpy()


def _speckle_lines(scan: Floats, lag: int = 4) -> Floats:
    """Some rows, less what they share with the rows `lag` above and below, so that speckle outweighs anatomy."""
    step = max(len(scan) // SAMPLED_LINES, 1)
    lines = scan[: -2 * lag : step].astype(np.float64) - 2 * scan[lag:-lag:step] + scan[2 * lag :: step]
    lines[np.isnan(lines)] = 0
    return lines


def _repetition(lines: Floats) -> float:
    """How many times each column stands in a row, as nearest-neighbour enlargement leaves it."""
    new = (lines[:, 1:] != lines[:, :-1]).any(axis=0) | ~lines[:, 1:].any(axis=0)
    return float(lines.shape[1] / (np.count_nonzero(new) + 1))


def _factor_from_spectrum(lines: Floats) -> float:
    """Where the speckle's flat spectrum ends. Anatomy's falls too, but evenly, with no knee."""
    power = np.concatenate([[0], np.cumsum((fft.dct(lines) ** 2).sum(axis=0))])
    edges = BANDS * lines.shape[1]
    bands = np.diff(np.interp(edges, np.arange(len(power)), power)) / np.diff(edges)
    decibels = 10 * np.log10(bands / power[-1] + 1e-15)
    fall = decibels[:-4] - decibels[4:]
    ends = np.flatnonzero((fall[4:] >= FALL_DB) & (fall[4:] >= fall[:-4] + KNEE_DB))
    if not len(ends):
        return 1.0
    band = ends[0] + 8
    before = (fall[band - 4] - FALL_DB) / max(fall[band - 4] - fall[band - 5], fall[band - 4] - FALL_DB, 1e-9)
    return float(OVERSHOOT / (BANDS[band] * 2 ** ((0.5 - before) / 4)))


def _less_jpeg(amplitude: Floats) -> Floats:
    """One and three eighths show how strong JPEG's ripple is, since no usual enlargement has both."""
    eighth = len(amplitude) // 8
    near_eighths = (np.arange(len(amplitude)) + 24) % eighth <= 48  # three cycles to each side, padded eightfold
    return amplitude - near_eighths * JPEG_UNEVENNESS * min(amplitude[eighth], amplitude[3 * eighth])


def _ripple_period(lines: Floats, about: float) -> float | None:
    """The exact factor: interpolated pixels are smoother the further they lie from the original ones."""
    size = 8 * lines.shape[1]
    strength = np.zeros(size)
    for order in (1, 2):
        roughness = np.abs(np.diff(lines, order)).mean(axis=0)
        usual = uniform_filter1d(roughness, 24)
        amplitude = np.abs(fft.fft((roughness - usual) / (usual + 1e-3 * usual.max() + 1e-300), size))
        strength = np.maximum(strength, _less_jpeg(amplitude) / (np.median(amplitude) + 1e-9))
    periods = size / np.maximum(np.arange(size), 1)
    likely = (periods >= max(about * RIPPLE_RANGE[0], LEAST_FACTOR)) & (periods <= about * RIPPLE_RANGE[1])
    best = (strength * likely * periods).argmax()  # a scan enlarged twice has both ripples
    return float(periods[best]) if likely[best] and strength[best] >= LEAST_RIPPLE else None


def _factors(scans: list[Floats]) -> tuple[float, float]:
    """The enlargement along the rows that is proven, and the one that is likely."""
    rows, columns = scans[0].shape
    if rows < SMALLEST_SIDE or columns < SMALLEST_SIDE * LEAST_FACTOR:
        return 1.0, 1.0
    lines = np.concatenate([_speckle_lines(scan) for scan in scans])
    if not lines.any():
        return 1.0, 1.0
    lines /= np.abs(lines).max()
    proven = likely = _repetition(lines)
    if proven < LEAST_FACTOR:
        about = _factor_from_spectrum(lines)
        exact = _ripple_period(lines, about) if about * RIPPLE_RANGE[1] >= LEAST_FACTOR else None
        proven, likely = exact or 1.0, exact or (about if about >= SURE_FACTOR else 1.0)
    return (round(proven, 3), round(likely, 3)) if columns / likely >= SMALLEST_SIDE else (1.0, 1.0)


def _is_speckled(scan: Floats) -> bool:
    noise = estimate_noise(scan)
    return noise > 0 and bool(noise > SURE_NOISE * np.subtract(*np.nanpercentile(scan, [99.9, 0.1])))


def find_enlargement(scans: list[Floats]) -> tuple[float, float]:
    """How many times the scans were enlarged, down and across. NaN pixels have no say."""
    scans = scans[::2]
    proven, (down, across) = zip(_factors([scan.T for scan in scans]), _factors(scans), strict=True)
    if proven != (down, across) and not _is_speckled(scans[0][:: round(down), :: round(across)]):
        down, across = proven
    return down, across
