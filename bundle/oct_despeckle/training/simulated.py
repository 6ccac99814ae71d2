"""Training patches from the simulator. Each depends on the seed and its index alone, so a run can resume anywhere."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.simulation.display import Display, quantiles, through_jpeg
from oct_despeckle.simulation.fields import Fields, Grid, log_uniform
from oct_despeckle.simulation.lesions import draw_lesions
from oct_despeckle.simulation.optics import blur, displace
from oct_despeckle.simulation.retina import DISEASES, draw_retina
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.textures import draw_texture
from oct_despeckle.training.patches import Patch

SCANS = 5
STACK_SIZE = 256
#: Anatomy is slow to draw and noise is quick, so a pool of stacks is reused. It grows to its size, and is then renewed.
FIRST_POOL, POOL, PATCHES_PER_STACK = 120, 700, 50
SPECKLE_KINDS = 300


@lru_cache(maxsize=POOL + 2 * FIRST_POOL)
def draw_stack(seed: int, number: int) -> Floats:
    """Five neighbouring scans of reflectivity, as alignment by whole pixels leaves them."""
    rng = np.random.default_rng([seed, 0, number])
    spacing = 0.0 if rng.random() < 0.06 else log_uniform(rng, *((4, 40) if rng.random() < 0.68 else (30, 500)))
    positions = tuple(spacing * (np.arange(SCANS) - SCANS // 2))
    grid = Grid(positions, STACK_SIZE, STACK_SIZE, rng.triangular(1.8, 3, 7), rng.triangular(4, 10, 28))
    if rng.random() < 0.04:
        image = draw_texture(rng, grid)
    else:
        image = draw_retina(
            rng,
            grid,
            bruch_row=min(rng.uniform(380, 560) / grid.axial_um, rng.uniform(150, 200)),
            region="fovea" if rng.random() < 0.9 else "nerve_head",
            centre_um=(rng.normal(0, 700), rng.normal(0, 1000)),
            diseases=[name for name in DISEASES if rng.random() < 0.1],
            texture=1.375,  # erring towards too much teaches the network to keep what a real eye has
        ).reflectivity
    fields, x = Fields(rng, grid), np.linspace(-1, 1, STACK_SIZE)
    curve = rng.normal(0, log_uniform(rng, 4, 40)) * x + rng.normal(-5, 9) * x**2
    jitter = rng.normal(0, 0.4, STACK_SIZE) * (rng.random() < 0.1)
    true_shift = rng.normal(size=(SCANS, 1, 1)) * rng.integers(2) + log_uniform(rng, 0.05, 2) * fields.sheet(1500)
    misfit = true_shift - np.round(true_shift + log_uniform(rng, 0.05, 0.7) * fields.sheet(600))
    drift = rng.normal(0, log_uniform(rng, 0.05, 2), (SCANS, 1, 1))
    image = displace(image, curve + jitter + misfit * (np.arange(SCANS) != SCANS // 2)[:, None, None], drift)
    image += log_uniform(rng, 0.005, 0.035) * fields.solid(1.2 * grid.axial_um, 1.2 * grid.lateral_um)
    image *= rng.normal(1, log_uniform(rng, 0.002, 0.04), (SCANS, 1, 1)).astype(np.float32)
    return blur(image, (rng.uniform(0.45, 1.35), rng.uniform(0.6, 1.8))).astype(np.float16)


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


def crop(rng: np.random.Generator, image: Floats, size: int) -> Floats:
    """A random square of the last two axes, mirrored half of the time."""
    top, left = (rng.integers(extent - size + 1) for extent in image.shape[-2:])
    return image[..., top : top + size, left : left + size][..., :: rng.choice([-1, 1])]


def anatomy_patch(rng: np.random.Generator, seed: int, index: int, size: int) -> Floats:
    """One or five scans of reflectivity, more often of tissue than of empty space."""
    drawn = FIRST_POOL + index // PATCHES_PER_STACK
    stack = draw_stack(seed, int(rng.integers(max(drawn - POOL, 0), drawn)))
    choices = [crop(rng, stack, size) for _ in range(rng.integers(1, 4))]
    patch = max(choices, key=lambda choice: choice[SCANS // 2, ::8, ::8].astype(np.float32).std())
    patch = patch[:: rng.choice([-1, 1])] if rng.random() < 0.45 else patch[SCANS // 2 : SCANS // 2 + 1]
    patch = patch[:, :: -1 if rng.random() < 0.04 else 1].astype(np.float32)  # some files have depth running up
    if rng.random() < 0.04:
        return np.full_like(patch, rng.uniform(0, 0.6))
    bend = rng.uniform(-0.25, 0.35)
    return patch * (1 - bend + bend * np.minimum(patch, 1))


def speckle_patch(rng: np.random.Generator, tile: NoiseTile, reflectivity: Floats) -> Floats:
    """Noise in dB for each scan. In some volumes the neighbours share part of the middle scan's."""
    size, middle = reflectivity.shape[-1], len(reflectivity) // 2
    noise = np.stack([crop(rng, tile.tissue, size)[:: rng.choice([-1, 1])] for _ in reflectivity])
    if tile.empty is not tile.tissue:
        noise = np.where(reflectivity > 0.1, noise, np.stack([crop(rng, tile.empty, size) for _ in reflectivity]))
    if rng.random() < 0.2:
        shared = (rng.uniform(0.05, 0.5) ** (np.arange(len(noise)) - middle) ** 2)[:, None, None].astype(np.float32)
        noise = shared * noise[middle] + np.sqrt(1 - shared**2) * noise
    return noise


def add_flaws(rng: np.random.Generator, scans: Floats, truth: Floats) -> None:
    """JPEG, hot pixels and the blank borders that devices and registration leave, in place."""
    size = truth.shape[-1]
    if rng.random() < 0.04:
        quality = int(rng.integers(60, 96))
        scans[:] = [through_jpeg(scan, quality) for scan in scans]
    if rng.random() < 0.04:
        scans.flat[rng.integers(scans.size, size=3 * len(scans))] = 255
    if rng.random() < 0.06:
        down, across = np.ogrid[:size, :size]
        depth = np.rot90(down + rng.normal(0, 0.1) * across, int(rng.integers(4)))
        width, grey = rng.uniform(1, 40), 255 * rng.integers(2)
        for offset, scan in enumerate(scans, -(len(scans) // 2)):
            scan[depth < width + offset * rng.normal(0, 2)] = grey
        truth[depth < width] = grey


def arrange_context(rng: np.random.Generator, scans: Floats) -> Floats:
    """The middle scan first, then its neighbours from first to last. Some are missing (NaN) and some do not belong."""
    arranged = np.full((SCANS, *scans.shape[1:]), np.nan, np.float32)
    arranged[0] = scans[len(scans) // 2]
    if len(scans) > 1:
        context = np.delete(scans, SCANS // 2, axis=0)
        if rng.random() < 0.08:
            stray = rng.integers(SCANS - 1)
            context[stray] = np.roll(context[stray], rng.integers(-12, 13, 2), axis=(0, 1))
        elif rng.random() < 0.05:  # another eye's, whose layers lie alike and differ in brightness
            depth = blur(rng.standard_normal((SCANS - 1, scans.shape[1], 1), np.float32), (log_uniform(rng, 2, 8), 0))
            context += depth * (rng.uniform(0.1, 0.5) * scans.std() / depth.std())
        if rng.random() < 0.3:
            context[rng.random(SCANS - 1) < 0.4] = np.nan
        arranged[1:] = context
    return arranged


def _scaled(scans: Floats, truth: Floats, footprint: Floats, sigma: float, low: float, span: float) -> Patch:
    return {
        "image": (scans - low) * (2 / span) - 1,
        "label": (truth[None] - low) * (2 / span) - 1,
        "lesions": footprint[None],
        "sigma": np.asarray(sigma * 2 / span),
    }


def speckled_patch(rng: np.random.Generator, index: int, size: int, *, seed: int) -> Patch:
    """A patch from a random device, with its context half of the time."""
    reflectivity = anatomy_patch(rng, seed, index, size)
    tile = draw_tile(seed, int(rng.integers(SPECKLE_KINDS)))
    display = Display.random(rng, tile.std)
    lesions, footprint = draw_lesions(rng, reflectivity, tile.std**2 / tile.measured / display.snr_db)
    noise = speckle_patch(rng, tile, reflectivity)
    reflectivity = reflectivity + lesions
    scans = display.show(reflectivity, noise).round()
    truth = display.truth(reflectivity[len(scans) // 2], tile.quantiles)
    add_flaws(rng, scans, truth)

    # The scale and the noise estimate come from a whole volume, so they fit any one patch only roughly.
    tissue_noise = display.show(rng.uniform(0.35, 0.6), tile.quantiles).std() * tile.measured / tile.std
    sigma = np.hypot(tissue_noise * rng.lognormal(0, 0.08), rng.uniform(0.3, 1.5))
    low = float(display.show(0.0, tile.quantiles[0])) - rng.uniform(0, 15)
    span = max(float(display.show(rng.uniform(0.6, 1.2), tile.quantiles[-8])) - low, 4.5 * sigma)
    if rng.random() < 0.15:  # a crop, or a phantom, has only its own range
        low, high = np.percentile(scans[len(scans) // 2, ::2, ::2], [0.1, 99.9])
        span = max(high - low, 4.5 * sigma)
    return _scaled(arrange_context(rng, scans), truth, footprint, sigma, low, span)


def clean_patch(rng: np.random.Generator, index: int, size: int, *, seed: int) -> Patch:
    """A patch with no speckle, which should come back as it is. Averaging leaves fine texture, mostly in tissue."""
    reflectivity, span = anatomy_patch(rng, seed, index, size), rng.uniform(100, 250)
    grain = blur(rng.standard_normal(reflectivity.shape, np.float32), (rng.uniform(0.7, 1.5), rng.uniform(0.7, 1.8)))
    strength = log_uniform(rng, 0.01, 0.07) + rng.integers(2) * rng.uniform(0.05, 0.25) * reflectivity**2
    lesions, footprint = draw_lesions(rng, reflectivity, 0.02)
    truth = span * (reflectivity + strength * grain + lesions)
    scans, middle = (truth + rng.uniform(0, 1) * rng.standard_normal(truth.shape, np.float32)).round(), len(truth) // 2
    sigma = max(estimate_noise(scans[middle]) * rng.lognormal(0.1, 0.2), span / 200)
    return _scaled(arrange_context(rng, scans), truth[middle], footprint, sigma, -0.05 * span, span)
