"""Training patches from the simulator. Each depends on the seed and its index alone, so a run can resume anywhere."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.simulation.display import Display, quantiles, through_jpeg
from oct_despeckle.simulation.fields import log_uniform
from oct_despeckle.simulation.lesions import draw_lesions
from oct_despeckle.simulation.optics import blur
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.training.anatomy import anatomy_patch, crop
from oct_despeckle.training.patches import Patch, arrange_context, lasting_detail

SPECKLE_KINDS = 300


@dataclass(frozen=True)
class NoiseTile:
    """A tile of one kind of speckle in dB, in tissue and in empty space, where the grain has no lateral extent."""

    tissue: Floats
    empty: Floats
    quantiles: Floats
    std: float
    measured: float  # what `estimate_noise` makes of it


@lru_cache(maxsize=SPECKLE_KINDS)
def draw_tile(seed: int, number: int) -> NoiseTile:
    rng = np.random.default_rng([seed, 1, number])
    kind = Speckle.random(rng)
    tissue = empty = kind.draw(rng, (384, 384))
    if kind.grain[1] > 0.45 and rng.random() < 0.5:
        empty = replace(kind, grain=(kind.grain[0], 0.0)).draw(rng, tissue.shape)
        empty *= tissue.std() / empty.std()
    return NoiseTile(tissue, empty, quantiles(tissue), float(tissue.std()), estimate_noise(tissue))


def _noise_run(rng: np.random.Generator, tile: Floats, scans: int, size: int) -> Floats:
    return np.stack([crop(rng, tile, size, "wrap")[:: 1 - 2 * rng.integers(2)] for _ in range(scans)])


def speckle_patch(rng: np.random.Generator, tile: NoiseTile, reflectivity: Floats) -> Floats:
    """Noise in dB for each scan. Where scans overlap or were resampled, each shares some with those beside it."""
    scans, _, size = reflectivity.shape
    noise = _noise_run(rng, tile.tissue, scans, size)
    if tile.empty is not tile.tissue:
        noise = np.where(reflectivity > 0.1, noise, _noise_run(rng, tile.empty, scans, size))
    if scans > 1 and rng.random() < 0.3:
        share = log_uniform(rng, 0.04, 0.6)
        noise = (noise + share * (np.roll(noise, 1, axis=0) + np.roll(noise, -1, axis=0))) / (1 + 2 * share**2) ** 0.5
    return noise


def _add_border(rng: np.random.Generator, scans: Floats, target: int, truth: Floats) -> None:
    down, across = np.ogrid[: truth.shape[0], : truth.shape[1]]
    depth = np.rot90(down + rng.normal(0, 0.1) * across, int(rng.integers(4)))
    width, grey = rng.uniform(1, 40), 255 * rng.integers(2)
    for index, scan in enumerate(scans):
        scan[depth < width + (index != target) * rng.normal(0, 3)] = grey
    truth[depth < width] = grey


def _repeat_scans(rng: np.random.Generator, scans: Floats, target: int) -> None:
    """Some exports store a scan several times over."""
    share = rng.choice([0.15, 0.5, 1.0])
    for index in (*range(target + 1, len(scans)), *range(target - 1, -1, -1)):
        if rng.random() < share:
            scans[index] = scans[index - np.sign(index - target)]


def add_flaws(rng: np.random.Generator, scans: Floats, target: int, truth: Floats) -> None:
    """JPEG, hot pixels, the blank borders that devices and registration leave, and repeated scans, in place."""
    if rng.random() < 0.04:
        quality = int(rng.integers(60, 96))
        scans[:] = [through_jpeg(scan, quality) for scan in scans]
    if rng.random() < 0.04:
        scans.flat[rng.integers(scans.size, size=2 * len(scans))] = 255
    if rng.random() < 0.06:
        _add_border(rng, scans, target, truth)
    if rng.random() < 0.05:
        _repeat_scans(rng, scans, target)


def _scaled(image: Floats, truth: Floats, footprint: Floats, sigma: float, low: float, span: float) -> Patch:
    gain, middle = 2 / float(span), float(low + span / 2)
    return {
        "image": (image - middle) * gain,
        "label": (truth[None] - middle) * gain,
        "lesions": footprint[None],
        "sigma": np.asarray(sigma * gain),
    }


def speckled_patch(rng: np.random.Generator, index: int, size: int, *, seed: int) -> Patch:
    """A patch from a random device, with its context half of the time."""
    reflectivity, target = anatomy_patch(rng, seed, index, size)
    tiles = [draw_tile(seed, int(kind)) for kind in rng.integers(SPECKLE_KINDS, size=min(len(reflectivity), 2))]
    tile = max(tiles, key=lambda tile: tile.measured)  # volumes are seldom averaged, so they get the stronger of two
    display = Display.random(rng, tile.std)
    lesions = draw_lesions(rng, reflectivity, target, tile.std**2 / tile.measured / display.snr_db)
    noise, lasting = speckle_patch(rng, tile, reflectivity), lasting_detail(reflectivity, target)
    reflectivity += lesions.contrast
    scans = display.show(reflectivity, noise).round()
    truth = display.truth(reflectivity[target], tile.quantiles)
    add_flaws(rng, scans, target, truth)

    # The scale and the noise estimate come from a whole volume, so they fit any one patch only roughly.
    tissue_noise = display.show(rng.uniform(0.35, 0.6), tile.quantiles).std() * tile.measured / tile.std
    sigma = np.hypot(tissue_noise * rng.lognormal(0, 0.08), rng.uniform(0.3, 1.5))
    low = float(display.show(0.0, tile.quantiles[0])) - rng.uniform(0, 15)
    span = max(float(display.show(rng.uniform(0.6, 1.2), tile.quantiles[-8])) - low, 4.5 * sigma)
    if rng.random() < 0.15:  # a crop, or a phantom, has only its own range
        low, high = np.percentile(scans[target, ::2, ::2], [0.1, 99.9])
        span = max(high - low, 4.5 * sigma)
    return _scaled(arrange_context(scans, target), truth, lesions.footprint, sigma, low, span) | {"lasting": lasting}


def clean_patch(rng: np.random.Generator, index: int, size: int, *, seed: int) -> Patch:
    """A patch with no speckle, which should come back as it is. Averaging leaves fine texture, mostly in tissue."""
    (reflectivity, target), span = anatomy_patch(rng, seed, index, size), rng.uniform(100, 250)
    if rng.random() < 0.6:  # averaged scans mostly come alone
        reflectivity, target = reflectivity[target : target + 1], 0
    grain = blur(rng.standard_normal(reflectivity.shape, np.float32), (rng.uniform(0.7, 1.5), rng.uniform(0.7, 1.8)))
    strength = log_uniform(rng, 0.01, 0.07) + float(rng.integers(2) * rng.uniform(0.05, 0.25)) * reflectivity**2
    lesions = draw_lesions(rng, reflectivity, target, 0.02)
    truth = span * (reflectivity + strength * grain + lesions.contrast)
    scans = (truth + rng.uniform(0, 1) * rng.standard_normal(truth.shape, np.float32)).round()
    sigma = max(estimate_noise(scans[target]) * rng.lognormal(0.1, 0.2), span / 200)
    return _scaled(arrange_context(scans, target), truth[target], lesions.footprint, sigma, -0.05 * span, span)
