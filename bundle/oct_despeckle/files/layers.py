"""Whether a picture shows layers, as a B-scan does and a fundus picture does not, and which way they run."""

from dataclasses import dataclass

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.files.volume import INVALID_ABOVE

#: A picture is averaged down to about this many cells along its shorter side, which leaves anatomy and little speckle.
CELLS = 40
#: Below this many pixels a side, there is too little to tell.
SMALLEST_SIDE = 16
#: Speckle's share of each figure is measured, and so errs. This much of it is put back, to keep ratios of errors at 1.
NOISE_MARGIN = 0.25
#: Evidence for layers: fundus pictures stay below this, and most B-scans go far above.
LAYERED = 2.4
#: A bright band this strong is a retina, however steep. A fundus's vessels are dark.
BANDED = 2.5
#: With less structure than this, a picture is too noisy to be called anything.
STRUCTURED = 2.0
#: The least value is a fill value if it lies this share of the range below all others.
FILL_GAP = 0.1


@dataclass(frozen=True)
class Layers:
    """What the tissue in a picture shows.

    Attributes:
        down: the evidence for layers with depth down the rows. It is near 1 for a fundus picture or for noise.
        across: the same with depth across the columns.
        structure: the variance of anatomy over that of the noise in a cell.
        band: how strongly a bright band crosses the columns, as the retina does however steep it is.
        band_across: the same for the rows.
    """

    down: float = 1.0
    across: float = 1.0
    structure: float = 0.0
    band: float = 1.0
    band_across: float = 1.0

    @property
    def is_banded(self) -> bool:
        return self.band > BANDED

    @property
    def is_fundus(self) -> bool:
        """It clearly shows something, and that has no layers either way."""
        share = self.structure / (self.structure + 4)  # noise hides layers, so in a noisy picture less evidence will do
        has_layers = self.is_banded or max(self.down, self.across) > 1 + (LAYERED - 1) * share
        return self.structure > STRUCTURED and not has_layers


def _without_fill(image: Array) -> Floats:
    """NaN for bars, borders and fill values, which lie at the extremes. A floor that is clipped to black stays."""
    values = image.astype(np.float32)
    values[~(np.abs(values) < INVALID_ABOVE)] = np.nan
    if np.isnan(values).all():
        return values
    values[values == np.nanmax(values)] = np.nan
    least = values == np.nanmin(values, initial=np.inf)
    rest = values[values > np.nanmin(values, initial=np.inf)]
    if not rest.size or rest.min() - values[least][0] > FILL_GAP * np.ptp(rest):
        values[least] = np.nan
    values[least.all(axis=1)] = np.nan
    values[:, least.all(axis=0)] = np.nan
    return values


def tissue(image: Array) -> Floats:
    """From 0 to 1 on a log-like scale, and NaN where there is no measurement."""
    values = _without_fill(image)
    sample = values.ravel()[:: values.size // 20_000 | 1]
    sample = sample[~np.isnan(sample)]
    low, middle, high = np.percentile(sample, (0.5, 50, 99.5)) if sample.size else (0, 0, 0)
    if low == high:
        return values * np.nan
    # The more the highlights stand out, the more they are compressed, so that linear and log data look alike.
    knee = max(4 * (middle - low), 0.01 * (high - low))
    return np.log1p((values.clip(low, high) - low) / knee) / np.float32(np.log1p((high - low) / knee))


def _cells(values: Floats) -> tuple[Floats, float]:
    """The means of square cells that are mostly tissue, and the variance that noise alone gives them."""
    side = max(2, min(values.shape) // CELLS // 2 * 2)
    rows, columns = values.shape[0] // side, values.shape[1] // side
    tiles = values[: rows * side, : columns * side].reshape(rows, side, columns, side)
    counts = (~np.isnan(tiles)).sum(axis=(1, 3))
    cells = np.where(2 * counts > side * side, np.nansum(tiles, axis=(1, 3)) / np.maximum(counts, 1), np.nan)
    mixed = np.diff(np.diff(cells, axis=0), axis=1)  # which cancels layers and shadows alike
    mixed = mixed[~np.isnan(mixed)]
    return cells, float(np.mean(mixed**2)) / 4 + 1e-12 if mixed.size else np.inf


def _change(cells: Floats, noise: float) -> float:
    """The mean squared step over two rows, less the noise's share."""
    steps = (cells[2:] - cells[:-2]) ** 2 / 2
    steps = steps[~np.isnan(steps)]
    return max(float(steps.mean()) - noise if steps.size else 0, 0) + NOISE_MARGIN * noise


def _profile(cells: Floats, noise: float) -> float:
    """The same for whole rows, in which vessels and their shadows average out."""
    steps = cells[2:] - cells[:-2]
    counts = (~np.isnan(steps)).sum(axis=1)
    energy = np.nansum(steps, axis=1) ** 2 / np.maximum(counts, 1)
    return float(energy.sum() / max(counts.sum(), 1)) / 2 + NOISE_MARGIN * noise


def _spread(cells: Floats, noise: float) -> float:
    """The variance of the rows' means."""
    counts = (~np.isnan(cells)).sum(axis=1)
    energy = np.nansum(cells - np.nanmean(cells), axis=1) ** 2 / np.maximum(counts, 1)
    return float(energy.sum() / counts.sum()) + NOISE_MARGIN * noise


def _band(cells: Floats) -> float:
    """How many times further a column's brightest part lies above its middle than its darkest lies below."""
    columns = np.sort(cells[:, (~np.isnan(cells)).sum(axis=0) >= 5], axis=0)  # NaN goes last
    if not columns.size:
        return 1.0
    last = (~np.isnan(columns)).sum(axis=0) - 1
    darkest, middle, brightest = (columns[(last * share).astype(int), range(len(last))] for share in (0, 0.4, 1))
    return float(np.median((brightest - middle + 1e-6) / (middle - darkest + 1e-6)))


def _evidence(cells: Floats, noise: float) -> float:
    """The geometric mean of four signs. Shadows hide the first, a slope the next two and a tight crop the last."""
    signs = [measure(cells, noise) / measure(cells.T, noise) for measure in (_change, _profile, _spread)]
    return float(np.prod([*signs, _band(cells)]) ** (1 / 4))


def find_layers(image: Array) -> Layers:
    if min(image.shape) < SMALLEST_SIDE:
        return Layers()
    step = max(1, min(image.shape) // (6 * CELLS))
    cells, noise = _cells(tissue(image[::step, ::step]))
    if not np.isfinite(noise):
        return Layers()
    structure = max(float(np.nanvar(cells)) / noise - 1, 0)
    return Layers(_evidence(cells, noise), _evidence(cells.T, noise), structure, _band(cells), _band(cells.T))
