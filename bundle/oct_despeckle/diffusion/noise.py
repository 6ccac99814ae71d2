"""The noise that stochastic samplers draw: zero mean and unit variance, of the kind that the model was trained on."""

from collections.abc import Callable

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.speckle import Speckle

NoiseSource = Callable[[np.random.Generator, tuple[int, ...]], Floats]

#: The standard deviation of 10·log₁₀ of an exponential variable: 10/ln(10) · π/√6.
SINGLE_LOOK_DB = 5.57


def gaussian(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return rng.standard_normal(shape, np.float32)


def speckle(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return Speckle().draw(rng, shape) / SINGLE_LOOK_DB


NOISE_SOURCES: dict[str, NoiseSource] = {"gaussian": gaussian, "speckle": speckle}
