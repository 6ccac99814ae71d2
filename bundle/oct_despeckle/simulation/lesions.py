"""Small bright and dark lesions, placed anywhere, so that no prior about where they belong can erase one."""

import numpy as np
from scipy.ndimage import uniform_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import log_uniform


def likeness(anatomy: Floats, noise: float) -> float:
    """From 0 to 1, how well the scans beside the middle one show what it holds, given their `noise`."""
    if len(anatomy) == 1:
        return 0.0
    middle = len(anatomy) // 2
    mismatch = uniform_filter(anatomy[[middle - 1, middle + 1], ::2, ::2] - anatomy[middle, ::2, ::2], (1, 2, 4))
    return float(1 / (1 + (mismatch.std() / (0.16 * noise + 1e-6)) ** 4))


def draw_lesions(rng: np.random.Generator, anatomy: Floats, noise: float) -> tuple[Floats, Floats]:
    """Lesions to add to `anatomy` (scans, rows, columns), and their footprint (rows, columns) between 0 and 1.

    Each stands 6 to 20 standard errors out of `noise`, or from 4.8 where neighbours show what lies under it. A fainter
    one cannot be told from speckle, and teaching it would teach the network to invent. For the same reason, among
    neighbours the middle scan's own lesions leave little footprint if they are dark, or the neighbours unlike it.
    Most lie in one scan alone.
    """
    scans, rows, columns = shape = anatomy.shape
    alike = likeness(anatomy, noise)
    own = {True: 1.0, False: 1.0} if scans == 1 else {True: max(0.19 * alike, 0.01), False: 0.01}
    lesions, footprint = np.zeros(shape, np.float32), np.zeros((rows, columns), np.float32)
    expected = (0.5 + scans) * rows * columns / 110**2
    for _ in range(rng.poisson(expected) if rng.random() < 0.55 else 0):
        size, stretch = log_uniform(rng, 0.9, 3.2), log_uniform(rng, 0.8, 1.4)
        down = (np.arange(rows, dtype=np.float32) - rng.uniform(0, rows)) / (size / stretch)
        across = (np.arange(columns, dtype=np.float32) - rng.uniform(0, columns)) / (size * stretch)
        blob = np.outer(*(np.exp(-np.minimum(axis**2 / 2, 20)) for axis in (down, across)))
        if rng.random() < 0.2:
            blob = np.tanh(3 * blob**2)
        bright = rng.random() < 0.6
        # Speckle's own nulls look like small dark lesions, so those must stand out further.
        least = 6 - 1.2 * alike if bright else 6 * max(2.3 / size, 1)
        peak = min(log_uniform(rng, least, 20) * noise / float(np.linalg.norm(blob) + 1), 0.9)
        middle = np.clip(scans // 2 + rng.choice([0, 0, 0, 0, -1, -1, 1, 1, -2, 2]), 0, scans - 1)
        extent = 0.2 if rng.random() < 0.95 else rng.uniform(0.6, 2)
        along = np.exp(-np.minimum(((np.arange(scans) - middle) / extent) ** 2 / 2, 20)).astype(np.float32)
        lesions += (peak if bright else -peak) * along[:, None, None] * blob
        footprint = np.maximum(footprint, blob * (own[bright] if middle == scans // 2 else 1))
    return lesions, footprint
