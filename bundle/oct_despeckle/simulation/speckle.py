"""Speckle: the intensity of a complex Gaussian field seen through the point-spread function."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import log_uniform

#: More looks than this are nearly Gaussian, so they are made by scaling this many down.
MOST_LOOKS_DRAWN = 6


@dataclass(frozen=True)
class Speckle:
    """One device's kind of speckle. Sizes are Gaussian sigmas in pixels, (axial, lateral)."""

    grain: tuple[float, float] = (0.6, 0.45)
    looks: int = 1
    average_logs: bool = False  # the looks were averaged after the log, not before
    resampling: tuple[float, float] = (0.0, 0.0)  # the blur of resizing or motion correction after the log

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Speckle":
        axial = rng.uniform(0.3, 0.9) if rng.random() < 0.8 else rng.uniform(0.9, 1.8)
        lateral = rng.uniform(0.2, 0.65) if rng.random() < 0.8 else rng.uniform(0.65, 1.8)
        looks = 1 if rng.random() < 0.58 else round(log_uniform(rng, 2, 10 if rng.random() < 0.65 else 100))
        resampling = (rng.uniform(0.3, 0.8), rng.uniform(0.2, 0.7)) if rng.random() < 0.22 else (0.0, 0.0)
        return cls((axial, lateral), looks, rng.random() < 0.35, resampling)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Zero-mean noise in dB. It tiles over the last two axes."""
        drawn = min(self.looks, MOST_LOOKS_DRAWN)
        field = rng.standard_normal((drawn, 2, *shape), np.float32)
        intensity = (gaussian_filter(field, self.grain, axes=(-2, -1), mode="wrap") ** 2).sum(axis=1) + 1e-12
        log = np.log10(intensity).mean(axis=0) if self.average_logs else np.log10(intensity.mean(axis=0))
        decibels = gaussian_filter(10 * log, self.resampling, axes=(-2, -1), mode="wrap")
        return (decibels - decibels.mean()) * (drawn / self.looks) ** 0.5
