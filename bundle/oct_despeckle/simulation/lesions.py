"""Small bright and dark lesions, placed anywhere, so that no prior about where they belong can erase one."""

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import log_uniform


def draw_lesions(rng: np.random.Generator, shape: tuple[int, ...], noise: float) -> tuple[Floats, Floats]:
    """Lesions to add to (scans, rows, columns), and their footprint (rows, columns) between 0 and 1.

    Each stands 6 to 20 standard errors out of `noise`, or from 4.5 where neighbours show what lies under it. A fainter
    one cannot be told from speckle, and teaching it would teach the network to invent. Most lie in one scan alone.
    """
    scans, rows, columns = shape
    lesions, footprint = np.zeros(shape, np.float32), np.zeros((rows, columns), np.float32)
    expected = (0.5 + scans) * rows * columns / 110**2
    for _ in range(rng.poisson(expected) if rng.random() < 0.65 else 0):
        size, stretch = log_uniform(rng, 0.9, 3.2), log_uniform(rng, 0.8, 1.4)
        down = (np.arange(rows, dtype=np.float32) - rng.uniform(0, rows)) / (size / stretch)
        across = (np.arange(columns, dtype=np.float32) - rng.uniform(0, columns)) / (size * stretch)
        blob = np.outer(*(np.exp(-np.minimum(axis**2 / 2, 20)) for axis in (down, across)))
        if rng.random() < 0.2:
            blob = np.tanh(3 * blob**2)
        peak = min(log_uniform(rng, 6 if scans == 1 else 4.5, 20) * noise / float(np.linalg.norm(blob) + 1), 0.9)
        middle = np.clip(scans // 2 + rng.choice([0, 0, 0, 0, -1, -1, 1, 1, -2, 2]), 0, scans - 1)
        extent = 0.2 if rng.random() < 0.85 else rng.uniform(0.6, 2)
        along = np.exp(-np.minimum(((np.arange(scans) - middle) / extent) ** 2 / 2, 20)).astype(np.float32)
        lesions += (peak if rng.random() < 0.6 else -peak) * along[:, None, None] * blob
        footprint = np.maximum(footprint, blob)
    return lesions, footprint
