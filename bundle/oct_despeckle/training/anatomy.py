"""Simulated anatomy for training: runs of consecutive scans, as alignment by whole pixels leaves them."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from oct_despeckle.align.context import Scan, find_shifts, shift_columns
from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import Fields, Grid, log_uniform, soft_step
from oct_despeckle.simulation.optics import blur, displace
from oct_despeckle.simulation.retina import DISEASES, draw_retina
from oct_despeckle.simulation.textures import draw_texture
from oct_despeckle.training.pools import Pool

#: The most neighbours on each side that a patch has.
RADIUS = 10
#: Scans, rows and columns of a stack. Larger patches mirror it.
STACK = (23, 216, 160)
STACKS = Pool(first=30, size=300, patches_for_each=90)
#: The share of patches that have neighbours.
VOLUME_SHARE = 0.5


def _spacing_um(rng: np.random.Generator, lateral_um: float) -> float:
    """Repeats, cubes with as many scans as columns, other dense volumes and sparse ones."""
    spacings = [0.0, lateral_um, log_uniform(rng, 5, 30), log_uniform(rng, 25, 500)]
    return float(rng.choice(spacings, p=[0.05, 0.3, 0.35, 0.3]))


def _draw_subject(rng: np.random.Generator, grid: Grid) -> Floats:
    if rng.random() < 0.04:
        return draw_texture(rng, grid)
    return draw_retina(
        rng,
        grid,
        bruch_row=min(rng.uniform(370, 560) / grid.axial_um, rng.uniform(130, 185)),
        region="fovea" if rng.random() < 0.9 else "nerve_head",
        centre_um=(rng.normal(0, 800), rng.normal(0, 1200)),
        diseases=[name for name in DISEASES if rng.random() < 0.1],
        texture=log_uniform(rng, 0.5, 1.4),
    ).reflectivity


def _move_eye(rng: np.random.Generator, fields: Fields, image: Floats) -> Floats:
    """The eye's curve, and what is left of its motion: fractions of a pixel in depth, a tremor and a drift sideways."""
    scans, _, columns = image.shape
    x, each = np.linspace(-1, 1, columns) * columns / 256, (scans, 1, 1)
    curve = rng.normal(0, log_uniform(rng, 4, 40)) * x + rng.normal(-5, 9) * x**2
    jitter = rng.normal(0, 0.4, columns) * (rng.random() < 0.1)
    true_shift = rng.normal(size=each) * rng.integers(2) + log_uniform(rng, 0.05, 2) * fields.sheet(1500)
    misfit = true_shift - np.round(true_shift + log_uniform(rng, 0.05, 0.5) * fields.sheet(600))
    tremor = rng.normal(0, log_uniform(rng, 0.02, 0.5) if rng.random() < 0.87 else rng.uniform(0.5, 2), each)
    drift = np.cumsum(rng.normal(0, log_uniform(rng, 0.01, 0.4), each), axis=0)
    # Two scans' misfits add up, where alignment leaves a neighbour with only one.
    return displace(image, curve + jitter + misfit / 2**0.5, tremor + drift - drift.mean())


@lru_cache(maxsize=STACKS.held)
def draw_stack(seed: int, number: int, spacing_um: float | None = None) -> Floats:
    """Consecutive scans of reflectivity, at a random spacing unless one is given."""
    rng, (scans, rows, columns) = np.random.default_rng([seed, 0, number]), STACK
    lateral_um = rng.triangular(4, 10, 28)
    spacing_um = _spacing_um(rng, lateral_um) if spacing_um is None else spacing_um
    beam_px = (rng.uniform(0.5, 1.35), rng.uniform(0.55, 1.8))
    positions = tuple(spacing_um * (np.arange(scans) - scans // 2))
    grid = Grid(positions, rows, columns, rng.triangular(1.8, 3, 7), lateral_um)
    fields = Fields(rng, grid)
    image = _draw_subject(rng, grid)
    cells = fields.solid(1.2 * grid.axial_um, 1.2 * grid.lateral_um)  # texture at the limit of resolution
    image += log_uniform(rng, 0.005, 0.04) * (1 + rng.uniform(0, 1) * np.clip(2.5 * image, 0, 1)) * cells
    if spacing_um:  # the beam is round, so it blurs across scans as it does along them
        sigma = min(beam_px[1] * grid.lateral_um / spacing_um, 2.5) * rng.uniform(0.6, 1.1)
        image = np.tensordot(gaussian_filter1d(np.eye(scans, dtype=np.float32), sigma, axis=0), image, 1)
    image = _move_eye(rng, fields, image)
    flicker = log_uniform(rng, 0.0005, 0.012)  # what is left once alignment has matched the brightness
    image *= rng.normal(1, flicker, (scans, 1, 1)).astype(np.float32)
    return blur(image, beam_px).astype(np.float16)


def crop(rng: np.random.Generator, image: Floats, size: int, beyond: str = "reflect") -> Floats:
    """A random square of the last two axes, mirrored half of the time. A smaller image is first padded."""
    if size > min(image.shape[-2:]):
        margins = [(0, 0)] * (image.ndim - 2) + [(0, max(size - side, 0)) for side in image.shape[-2:]]
        image = np.pad(image, margins, beyond)  # type: ignore[call-overload]
    top, left = (rng.integers(extent - size + 1) for extent in image.shape[-2:])
    return image[..., top : top + size, left : left + size][..., :: 1 - 2 * rng.integers(2)]


def _pick_crop(rng: np.random.Generator, seed: int, index: int, size: int) -> Floats:
    """Of a stack in the pool, more often of tissue than of empty space."""
    stack = draw_stack(seed, STACKS.pick(rng, index))
    choices = [crop(rng, stack, size) for _ in range(rng.integers(1, 4))]
    best = max(choices, key=lambda choice: choice[len(stack) // 2, ::8, ::8].astype(np.float32).std())
    return best[:: 1 - 2 * rng.integers(2), :: -1 if rng.random() < 0.04 else 1]  # some files have depth running up


def _pick_run(rng: np.random.Generator, scans: int) -> tuple[slice, int]:
    """Which scans make the patch, and which of those is to be despeckled. Volumes have ends, and some are short."""
    target = int(rng.integers(scans))
    if rng.random() > VOLUME_SHARE:
        return slice(target, target + 1), 0
    if rng.random() < 0.75:
        target = scans // 2 + int(rng.integers(-3, 4))
    before, after = rng.integers(1, 4, 2) if rng.random() < 0.2 else (RADIUS, RADIUS)
    start = max(target - before, 0)
    return slice(start, target + after + 1), target - start


def _add_strangers(rng: np.random.Generator, run: Floats, target: int, other: Callable[[], Floats]) -> None:
    """Scans that do not belong: blinks, jumps that alignment missed, scans out of sequence, and other eyes."""
    neighbours = np.delete(np.arange(len(run)), target)
    share = rng.choice([0.1, 0.3, 1.0, 1.0])
    kind = rng.choice(4, p=[0.15, 0.15, 0.2, 0.5])
    for index in neighbours[rng.random(len(neighbours)) < share]:
        if kind == 0:
            run[index] *= rng.uniform(0, 0.8) * rng.integers(2)
        elif kind == 1:
            run[index] = np.roll(run[index], (rng.integers(-4, 5), rng.integers(-20, 21)), axis=(0, 1))
        elif kind == 2:  # its layers lie alike, and differ in brightness
            depth = blur(rng.standard_normal((run.shape[1], 1), np.float32), (log_uniform(rng, 2, 8), 0))
            run[index] += depth * (rng.uniform(0.2, 0.5) * run[target].std() / depth.std())
        else:
            stranger = other()[rng.integers(STACK[0])].astype(np.float32)
            run[index] = shift_columns(stranger, find_shifts(Scan(run[target]), Scan(stranger))[0])


def _add_glare(rng: np.random.Generator, run: Floats) -> None:
    """A band along one side that is brighter than any tissue, and is speckled like it."""
    down, across = np.ogrid[: run.shape[1], : run.shape[2]]
    depth = down + np.round(rng.normal(0, log_uniform(rng, 0.01, 0.2)) * across) - log_uniform(rng, 1, 30)
    cover = soft_step(-np.rot90(depth, rng.choice([0, 0, 1, 2, 2, 3])) / rng.uniform(0.6, 2)).astype(np.float32)
    run += cover * (rng.uniform(0.9, 1.5) - run)


def anatomy_patch(rng: np.random.Generator, seed: int, index: int, size: int) -> tuple[Floats, int]:
    """One scan or a run of them, as reflectivity, and which is to be despeckled."""
    stack = _pick_crop(rng, seed, index, size)
    span, target = _pick_run(rng, len(stack))
    run = stack[span].astype(np.float32)
    if rng.random() < 0.04:
        return np.full_like(run, rng.uniform(0, 0.6) * rng.integers(2)), target
    if len(run) > 1 and rng.random() < (0.15 if len(run) > RADIUS else 0.4):  # short runs are often loose scans
        _add_strangers(rng, run, target, partial(_pick_crop, rng, seed, index, size))
    if rng.random() < 0.12:
        _add_glare(rng, run)
    bend = rng.uniform(-0.25, 0.35)
    return run * (1 - bend + bend * np.minimum(run, 1)), target
