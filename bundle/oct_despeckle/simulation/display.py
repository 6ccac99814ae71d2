"""How a device turns reflectivity and speckle into grey levels."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import log_uniform


@dataclass(frozen=True)
class Display:
    """Grey levels run from 0 to 255. `black` and `white` are on a scale where the floor is 0 and the RPE is 1."""

    snr_db: float = 26.0  # from the noise floor to the pigment epithelium
    power: float = 0.0  # of the intensity: 0 is a log display and 0.25 a fourth root
    floor_noise: float = 1.0  # the noise in empty space, relative to that in tissue
    black: float = -0.45
    white: float = 1.3

    @classmethod
    def random(cls, rng: np.random.Generator, noise_db: float) -> "Display":
        """A plausible display for speckle with a standard deviation of `noise_db`."""
        snr_db = log_uniform(rng, 14, 55 if rng.random() < 0.65 else 28)  # most raw scans are in the lower half
        power = rng.uniform(0.1, 0.5) * min(1, 18 / snr_db) if rng.random() < 0.18 else 0.0
        floor_noise = rng.uniform(0.35, 1) if rng.random() < 0.3 else 1.0
        sigma = noise_db / snr_db
        black = -floor_noise * sigma * (rng.uniform(1.5, 5) if rng.random() < 0.8 else rng.uniform(-0.7, 1.5))
        return cls(snr_db, power, floor_noise, black, rng.uniform(0.9, 1.25) + sigma * rng.uniform(0, 2.5))

    def show(self, reflectivity: Floats | float, noise_db: Floats) -> Floats:
        """The grey levels, not yet rounded."""
        gain = self.floor_noise + (1 - self.floor_noise) * np.clip(reflectivity * 2.5, 0, 1)
        value = reflectivity + gain * noise_db / self.snr_db
        if self.power:
            rate = self.power * self.snr_db * 0.230259  # ln(10) / 10
            value = np.expm1(rate * value) / float(np.expm1(rate))
        return np.clip((value - self.black) * (255 / (self.white - self.black)), 0, 255)

    def truth(self, reflectivity: Floats, noise_quantiles_db: Floats) -> Floats:
        """What endless averaging of speckled scans would give: the mean grey level, clipping and curve included."""
        levels = np.linspace(-0.8, 2, 113, dtype=np.float32)
        expected = self.show(levels[:, None], noise_quantiles_db).mean(axis=1)
        return np.interp(reflectivity, levels, expected).astype(np.float32)


def quantiles(noise: Floats, count: int = 256) -> Floats:
    """`count` values that stand for the whole distribution: the means of its equal slices."""
    ordered = np.sort(noise, axis=None)
    return ordered[np.linspace(0, ordered.size - 1, count * 64).astype(int)].reshape(count, -1).mean(axis=1)


def through_jpeg(scan: Floats, quality: int) -> Floats:
    buffer = io.BytesIO()
    Image.fromarray(scan.astype(np.uint8)).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer), np.float32)
