"""Whole simulated volumes, with their truth."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.files.volume import check_size
from oct_despeckle.simulation.display import Display, quantiles
from oct_despeckle.simulation.fields import Grid
from oct_despeckle.simulation.optics import blur, displace
from oct_despeckle.simulation.retina import DISEASES, draw_retina
from oct_despeckle.simulation.speckle import Speckle

REGIONS = ("fovea", "nerve_head")
SCANS_AT_A_TIME = 8


@dataclass(frozen=True)
class Simulated:
    """`noisy` is uint8 and `truth` float32, (scans, rows, columns). `tops` has each layer's row, (scans, columns)."""

    noisy: Array
    truth: Floats
    tops: dict[str, Floats]
    spacing_mm: tuple[float, float, float]


def simulate(
    shape: tuple[int, int, int] = (32, 384, 512),
    *,
    seed: int = 0,
    region: str = "fovea",
    diseases: Collection[str] = (),
    snr_db: float = 26.0,
    speckle: Speckle = Speckle(),  # noqa: B008 (it is frozen)
    spacing_um: float = 12.0,
    motion_px: float = 1.5,
    progress: Callable[[int], object] | None = None,
) -> Simulated:
    """A 5 mm wide volume centred on `region`, with `spacing_um` between scans and `motion_px` of jitter in depth."""
    scans, rows, columns = shape
    for name, value, low, high in (
        ("scans", scans, 1, 10**5),
        ("rows", rows, 32, 4096),
        ("columns", columns, 32, 4096),
    ):
        check_number(name, value, low, high)
    check_size(shape)
    check_number("seed", seed, 0, 2**63)
    check_number("looks", speckle.looks, 1, 1000)
    for name, amount, least in (
        ("snr_db", snr_db, 1.0),
        ("spacing_um", spacing_um, 0.0),
        ("motion_px", motion_px, 0.0),
    ):
        check_number(name, amount, least, 1000.0)
    if region not in REGIONS or not set(diseases) <= set(DISEASES):
        raise InputError(f"region must be one of {', '.join(REGIONS)}, and diseases some of {', '.join(DISEASES)}")

    rng, display = np.random.default_rng([seed, 1]), Display(snr_db)
    axial_um, lateral_um = max(3.2, 1100 / rows), 5000 / columns
    positions, x = spacing_um * (np.arange(scans) - scans // 2), np.linspace(-1, 1, columns)
    curve = rows * (rng.normal(0, 0.03) * x - rng.uniform(0.02, 0.07) * x**2)
    drift = rows / 10 * np.tanh(np.cumsum(rng.normal(0, motion_px, scans)) * 10 / rows)
    down = curve + drift[:, None, None] + rng.normal(0, motion_px / 3, (scans, 1, 1)) * x
    noise_quantiles = quantiles(speckle.draw(rng, (256, 256)))

    noisy, truth, tops = np.empty(shape, np.uint8), np.empty(shape, np.float32), []
    for start in range(0, scans, SCANS_AT_A_TIME):
        part = slice(start, start + SCANS_AT_A_TIME)
        grid = Grid(tuple(positions[part]), rows, columns, axial_um, lateral_um)
        retina = draw_retina(
            np.random.default_rng([seed, 0]), grid, bruch_row=0.6 * rows, region=region, diseases=diseases
        )
        reflectivity = blur(displace(retina.reflectivity, down[part]), (0.7, 0.7))
        noisy[part] = display.show(reflectivity, speckle.draw(rng, grid.shape)).round()
        truth[part] = display.truth(reflectivity, noise_quantiles)
        tops.append({name: (top + down[part])[:, 0] for name, top in retina.tops.items()})
        if progress:
            progress(len(reflectivity))
    layers = {name: np.concatenate([chunk[name] for chunk in tops]) for name in tops[0]}
    return Simulated(noisy, truth, layers, (spacing_um / 1000, axial_um / 1000, lateral_um / 1000))
