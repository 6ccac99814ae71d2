"""What the benchmarks share."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.ndimage import gaussian_filter

from oct_despeckle.arrays import Array

Result = TypeVar("Result")


def psnr(image: Array, truth: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean((image.astype(float) - truth) ** 2)))


def timed(job: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def lesion_grid(shape: Sequence[int], peak: float, sigma: float) -> Array:
    """Gaussian spots 48 pixels apart."""
    grid = np.zeros(shape, np.float32)
    grid[24::48, 24::48] = 1
    grid = gaussian_filter(grid, sigma)
    return peak * grid / grid.max()


def print_table(rows: Sequence[dict[str, object]]) -> None:
    """As Markdown."""
    cells = [list(rows[0]), ["---"] * len(rows[0])]
    cells += [[f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
    print(*("| " + " | ".join(line) + " |" for line in cells), sep="\n", end="\n\n", flush=True)
