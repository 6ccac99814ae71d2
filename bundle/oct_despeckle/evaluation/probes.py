"""Lesions and nerve fibres drawn into the user's own scans, to see how much of them a method keeps."""

import numpy as np
from scipy.ndimage import gaussian_filter, median_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.evaluation.methods import Method
from oct_despeckle.evaluation.metrics import lesion_grid, share_kept
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.intensity.scale import Scale

#: The scans on each side that a method is given.
REACH = 10
#: Lesions are at least a tenth of the range, and fibres far below the speckle, as real ones are.
LESION_TO_NOISE, LEAST_LESION, LESION_SIGMA = 3, 0.2, 1.5
FIBRES_TO_NOISE = 0.4
#: Bundles lie this many rows under the surface, are about this many columns wide, and cross this many in each scan.
FIBRE_ROWS, FIBRE_WIDTH, FIBRE_SLANT = (1, 10), 3, 0.5


def _surface(scan: Floats) -> Floats:
    """The row at which each column first comes a third of the way from empty space to the brightest layer."""
    smooth = gaussian_filter(scan, (2, 4))
    empty, bright = np.percentile(smooth, [10, 99])
    return median_filter((smooth > empty + (bright - empty) / 3).argmax(axis=0), 15)


def fibre_bundles(scans: Floats) -> Floats:
    """Oblique stripes of unit strength that run through the slab under each scan's surface."""
    count, rows, columns = scans.shape
    across = np.arange(columns) + FIBRE_SLANT * np.arange(count)[:, None]
    white = np.random.default_rng(0).standard_normal(int(across.max()) + 2)
    pattern = gaussian_filter(white, FIBRE_WIDTH / 3) - gaussian_filter(white, FIBRE_WIDTH)
    stripes = np.interp(across, np.arange(len(pattern)), pattern / pattern.std())
    depth = np.arange(rows)[:, None] - np.stack([_surface(scan) for scan in scans])[:, None]
    return (((depth >= FIBRE_ROWS[0]) & (depth < FIBRE_ROWS[1])) * stripes[:, None]).astype(np.float32)


class Probes:
    """One scan and its neighbours in [-1, 1], plain and with each kind of feature."""

    def __init__(self, volume: Array, index: int, scale: Scale) -> None:
        first = max(index - REACH, 0)
        self.plain = np.stack([scale.to_unit(scan) for scan in volume[first : index + REACH + 1]])
        self.index, self.drawn = index - first, dict[str, Floats]()
        if noise := estimate_noise(self.plain[self.index]):  # a blank scan has nothing to lose a feature in
            lesions = np.zeros_like(self.plain)
            peak = max(LESION_TO_NOISE * noise, LEAST_LESION)
            lesions[self.index] = lesion_grid(lesions.shape[1:], peak, LESION_SIGMA)
            self.drawn = {"lesion_kept": lesions, "fibres_kept": FIBRES_TO_NOISE * noise * fibre_bundles(self.plain)}

    def kept_by(self, method: Method) -> dict[str, float]:
        """The share of each kind's contrast that shows in the method's result."""
        before = method(self.plain, self.index, "log")
        return {
            name: share_kept(method(self.plain + drawn, self.index, "log") - before, drawn[self.index])
            for name, drawn in self.drawn.items()
        }
