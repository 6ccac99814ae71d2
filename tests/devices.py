"""A seeded family of simulated devices, each showing one of a few eyes."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from oct_despeckle.simulation.display import Display, through_jpeg
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate

LINEAR_FORMS = ("plain", "less its floor", "less its floor and clipped", "16 bits")


@cache
def reflectivity(eye):
    """0 in empty space and 1 in the brightest layer."""
    truth = simulate((1, 224, 192), seed=eye, region=("fovea", "nerve_head")[eye == 2]).truth[0]
    empty, bright = np.percentile(truth, [3, 99])
    return ((truth - empty) / (bright - empty)).astype(np.float32)


@dataclass
class Device:
    scan: np.ndarray
    linear: bool


def log_device(seed):
    rng = np.random.default_rng([seed, 0])
    noise = Speckle.random(rng).draw(rng, (224, 192))
    scan = Display.random(rng, float(noise.std())).show(reflectivity(seed % 3), noise)
    stored = (scan, scan.round().astype("u1"), (scan * 257).astype("u2"), scan / 5 - 60, through_jpeg(scan, 80))
    return Device(stored[rng.integers(len(stored))], linear=False)


def linear_device(seed):
    """Intensity or amplitude. Amplitude with under 24 dB of signal is left out: some displays are just that."""
    rng = np.random.default_rng([seed, 1])
    decibels = reflectivity(seed % 3) * rng.uniform(24, 45) + Speckle.random(rng).draw(rng, (224, 192))
    scan, form = 10 ** (decibels / rng.choice([10, 20]) + rng.uniform(-8, 8)), LINEAR_FORMS[seed % 4]
    if "floor" in form:
        scan = scan - rng.uniform(0.5, 1.1) * np.percentile(gaussian_filter(scan, 3), 5)
    if "clipped" in form:
        scan = np.maximum(scan, 0)
    if form == "16 bits":
        return Device(np.minimum(scan / np.percentile(scan, 99.9) * 60000, 65535).round().astype("u2"), linear=True)
    return Device(scan.astype(np.float32), linear=True)
