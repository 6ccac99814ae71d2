"""Smooth random fields on a scan pattern: the raw material of every simulated image."""

from dataclasses import dataclass

import numpy as np

from oct_despeckle.arrays import Floats

#: This many plane waves look like a Gaussian field.
WAVES = 48


@dataclass(frozen=True)
class Grid:
    """Where the pixels lie, in micrometres: one position for each scan, and the pixel size within a scan."""

    positions_um: tuple[float, ...]
    rows: int
    columns: int
    axial_um: float
    lateral_um: float

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.positions_um), self.rows, self.columns

    def coordinates(self) -> tuple[Floats, Floats, Floats]:
        """y (scans, 1, 1), z (rows, 1) from the top, and x (columns,) from the middle."""
        y = np.array(self.positions_um, np.float32)[:, None, None]
        z = np.arange(self.rows, dtype=np.float32)[:, None] * self.axial_um
        x = (np.arange(self.columns, dtype=np.float32) - self.columns / 2) * self.lateral_um
        return y, z, x


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def soft_step(x: Floats) -> Floats:
    """Rises from 0 to 1 around x = 0, over a width of about 2."""
    return 0.5 + 0.5 * np.tanh(x)


def _kernel(points: Floats, knots: Floats) -> Floats:
    """Gaussian weights from unit-spaced knots to points, scaled so that white noise keeps its variance."""
    distance = np.abs(points[:, None] - knots)
    weights = np.exp(-(np.minimum(distance, 2) ** 2)) * (distance < 2)
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def _axis_kernel(pixels: int, size: float) -> Floats:
    points = np.arange(pixels) / max(size, 0.8)
    return _kernel(points, np.arange(-1.0, points[-1] + 2))


class Fields:
    """Draws unit-variance Gaussian fields.

    A field's value depends on the generator and on a scan's position, not on which other scans are in the grid. So a
    large volume can be made a few scans at a time.
    """

    def __init__(self, rng: np.random.Generator, grid: Grid) -> None:
        self.rng, self.grid = rng, grid

    def solid(self, depth_um: float, width_um: float) -> Floats:
        """(scans, rows, columns), with grains of the given size."""
        return self._draw(_axis_kernel(self.grid.rows, depth_um / self.grid.axial_um), width_um)

    def sheet(self, width_um: float) -> Floats:
        """(scans, 1, columns): the same at every depth."""
        return self._draw(np.ones((1, 1), np.float32), width_um)

    def strands(self, width_um: float, length_um: float, angle: float) -> Floats:
        """(scans, 1, columns): gently curving ridges. At an `angle` of 0 they run straight across the scans.

        The sizes are the sigmas of the field's autocorrelation, which is that of a sum of random plane waves.
        """
        y, _, x = self.grid.coordinates()
        along = y * np.cos(angle) - x * np.sin(angle)
        across = y * np.sin(angle) + x * np.cos(angle) + self.rng.uniform(10, 70) * self.sheet(700)
        fast, slow = self.rng.standard_normal((2, WAVES))
        phases = across[..., None] * fast / width_um + along[..., None] * slow / length_um
        return (np.cos(phases + self.rng.uniform(0, 2 * np.pi, WAVES)).sum(axis=-1) / (WAVES / 2) ** 0.5).astype("f4")

    def net(self, mesh_um: float, calibre_um: float) -> Floats:
        """(scans, 1, columns): 1 along winding lines about `mesh_um` apart, which are a smooth field's zeros."""
        return np.exp(-np.minimum((self.sheet(mesh_um) * mesh_um / calibre_um) ** 2, 20))

    def _draw(self, down: Floats, width_um: float) -> Floats:
        seed = int(self.rng.integers(2**62))
        across = _axis_kernel(self.grid.columns, width_um / self.grid.lateral_um)
        y = np.array(self.grid.positions_um) / width_um + self.rng.random()
        knots = np.unique(np.floor(y)[:, None] + [-1, 0, 1, 2])
        size = (down.shape[1], across.shape[1])
        planes = np.stack([np.random.default_rng(seed + int(k)).standard_normal(size, np.float32) for k in knots])
        return down @ np.tensordot(_kernel(y, knots), planes, 1) @ across.T
