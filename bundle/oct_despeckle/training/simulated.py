"""Training patches from the simulator. Each depends on the seed and its index alone, so a run can resume anywhere."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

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
from oct_despeckle.training.pools import Pool

TILES = Pool(first=60, size=300, patches_for_each=100)
#: Scans with less noise than the first of these were averaged by the device, and keep the coarse grain that is left in
#: them: nothing tells it from tissue. From the second, none is kept. A sharp limit would leave such scans patchy.
AVERAGED_SIGMA = (0.02, 0.05)
#: That grain is what a blur of so many pixels leaves of the noise.
KEPT_GRAIN_PX = (0.7, 0.7)


@dataclass(frozen=True)
class NoiseTile:
    """A tile of one kind of speckle in dB, in tissue and in empty space, where the grain has no lateral extent."""

    tissue: Floats
    empty: Floats
    differs: bool  # whether those two do
    quantiles: Floats
    std: float
    measured: float  # what `estimate_noise` makes of it


def _slanted(tile: Floats, axis: int) -> Floats:
    """Each line moved a pixel further than the last. A square tile still wraps round."""
    return np.stack([np.roll(line, index) for index, line in enumerate(np.moveaxis(tile, axis, 0))], axis)


@lru_cache(maxsize=TILES.held)
def draw_tile(seed: int, number: int) -> NoiseTile:
    rng = np.random.default_rng([seed, 1, number])
    kind = Speckle.random(rng)
    tissue = empty = kind.draw(rng, (384, 384))
    if differs := bool(kind.grain[1] > 0.45 and rng.random() < 0.5):
        empty = replace(kind, grain=(kind.grain[0], 0.0)).draw(rng, tissue.shape)
        empty *= tissue.std() / empty.std()
    if rng.random() < 0.05:  # flattening or resampling leaves the grain slanted
        tissue, empty = map(partial(_slanted, axis=int(rng.integers(2))), (tissue, empty))
    if rng.random() < 0.06:  # the source's power varies from one A-scan to the next
        gain = rng.normal(0, log_uniform(rng, 0.05, 0.35) * float(tissue.std()), tissue.shape[1:]).astype(np.float32)
        tissue, empty = (noise + gain - gain.mean() for noise in (tissue, empty))
    return NoiseTile(tissue, empty, differs, quantiles(tissue), float(tissue.std()), estimate_noise(tissue))


def _noise_run(rng: np.random.Generator, tile: Floats, scans: int, size: int) -> Floats:
    return np.stack([crop(rng, tile, size, "wrap")[:: 1 - 2 * rng.integers(2)] for _ in range(scans)])


def speckle_patch(rng: np.random.Generator, tile: NoiseTile, reflectivity: Floats) -> Floats:
    """Noise in dB for each scan. Where scans overlap or were resampled, each shares some with those beside it."""
    scans, _, size = reflectivity.shape
    noise = _noise_run(rng, tile.tissue, scans, size)
    if tile.differs:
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


def kept_grain(sigma: float, span: float) -> float:
    """The share of a scan's coarse grain that its label keeps."""
    return float(np.interp(2 * sigma / span, AVERAGED_SIGMA, [1, 0]))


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
    tiles = [draw_tile(seed, TILES.pick(rng, index)) for _ in reflectivity[:2]]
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
    if kept := kept_grain(sigma, span):
        truth += kept * blur(scans[target] - truth, KEPT_GRAIN_PX)
    contrast = 2 * 255 / (display.white - display.black) / span  # of the reflectivity, in the patch's units
    patch = _scaled(arrange_context(scans, target), truth, lesions.footprint, sigma, low, span)
    return patch | {"lasting": contrast * lasting}


def clean_patch(rng: np.random.Generator, index: int, size: int, *, seed: int) -> Patch:
    """A patch with no speckle, which should come back as it is. Averaging leaves fine texture, mostly in tissue."""
    (reflectivity, target), span = anatomy_patch(rng, seed, index, size), rng.uniform(100, 250)
    if rng.random() < 0.6:  # averaged scans mostly come alone
        reflectivity, target = reflectivity[target : target + 1], 0
    grain = blur(rng.standard_normal(reflectivity.shape, np.float32), (rng.uniform(0.7, 1.5), rng.uniform(0.7, 2.4)))
    strength = log_uniform(rng, 0.01, 0.07) + float(rng.integers(2) * rng.uniform(0.05, 0.25)) * reflectivity**2
    lesions = draw_lesions(rng, reflectivity, target, 0.02)
    smooth = span * (reflectivity + lesions.contrast)
    grainy = smooth + span * strength * grain
    scans = (grainy + rng.uniform(0, 1) * rng.standard_normal(smooth.shape, np.float32)).round()
    sigma = max(estimate_noise(scans[target]) * rng.lognormal(0.1, 0.2), span / 200)
    truth = smooth[target] + kept_grain(sigma, span) * (grainy - smooth)[target]
    return _scaled(arrange_context(scans, target), truth, lesions.footprint, sigma, -0.05 * span, span)
