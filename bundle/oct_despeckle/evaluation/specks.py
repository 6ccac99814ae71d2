"""Small round spots that a result shows and the eye does not have. Scans are in [-1, 1]."""

import numpy as np
from scipy.ndimage import gaussian_filter, label, maximum_filter

from oct_despeckle.arrays import Array, Floats

#: A spot stands out by a twentieth of the range from the pixels `RADIUS` away.
LEAST_HEIGHT, RADIUS = 0.1, 5
#: It is real if the reference has this share of it within a pixel or two.
LEAST_SHARE_IN_REFERENCE = 1 / 3


def _heights(scan: Floats) -> Floats:
    """How far each pixel stands above its surroundings in every direction, which no layer, edge or shadow does."""
    smooth = gaussian_filter(scan, 0.7)
    rows, columns = scan.shape
    padded, slant = np.pad(smooth, RADIUS, mode="reflect"), round(RADIUS / 2**0.5)
    offsets = [(0, RADIUS), (RADIUS, 0), (slant, slant), (slant, -slant)]
    offsets += [(-down, -right) for down, right in offsets]
    around = [padded[RADIUS + down :, RADIUS + right :][:rows, :columns] for down, right in offsets]
    return smooth - np.max(around, axis=0)


def _count(spots: Array) -> int:
    return int(label(maximum_filter(spots, 3))[1])


def false_specks(scan: Floats, reference: Floats) -> int:
    """Bright and dark spots that the reference lacks."""
    pairs = ((_heights(sign * scan), maximum_filter(_heights(sign * reference), 5)) for sign in (1, -1))
    return sum(_count((found > LEAST_HEIGHT) & (real < LEAST_SHARE_IN_REFERENCE * found)) for found, real in pairs)


def dark_specks(scan: Floats, raw: Floats) -> int:
    """Dark spots in empty space. They need no reference, since nothing is darker than that."""
    smooth = gaussian_filter(raw, RADIUS)
    empty, bright = np.percentile(smooth, [10, 99])
    return _count((_heights(-scan) > LEAST_HEIGHT) & (smooth < empty + (bright - empty) / 8))
