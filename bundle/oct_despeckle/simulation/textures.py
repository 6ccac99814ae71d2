"""Images that are no retina, so that the network learns to trust the data over its idea of an eye."""

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import Fields, Grid, log_uniform, soft_step


def draw_texture(rng: np.random.Generator, grid: Grid) -> Floats:
    """Overlapping shapes, lines and clouds of all sizes, with reflectivity between about 0 and 1."""
    fields = Fields(rng, grid)

    def cloud(low_px: float, high_px: float) -> Floats:
        size = log_uniform(rng, low_px, high_px)
        return fields.solid(size * grid.axial_um, size * grid.lateral_um * log_uniform(rng, 0.5, 3))

    image = rng.uniform(0.1, 0.6) + rng.uniform(0, 0.15) * cloud(30, 120)
    for _ in range(rng.integers(1, 5)):
        outline, sharpness = cloud(8, 70) - rng.uniform(0, 1.5), log_uniform(rng, 2, 20)
        cover = np.exp(-((outline * sharpness) ** 2)) if rng.random() < 0.3 else soft_step(outline * sharpness)
        image += cover * (rng.random() + log_uniform(rng, 0.005, 0.12) * cloud(2, 20) - image)
    return image
