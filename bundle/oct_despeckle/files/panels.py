"""The B-scan in a picture that also shows the fundus beside it, as viewers export them."""

import numpy as np
from scipy.ndimage import binary_opening, median_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.files.layers import LAYERED, Layers, find_layers

#: Rows are averaged into this many strips, which weakens speckle and leaves a seam as it is.
STRIPS = 32
#: Neither panel is narrower than this share of the picture, or than this many pixels.
NARROWEST_SHARE, NARROWEST = 0.1, 32
#: Brightness jumps this many times more at a seam than between the columns near it.
SEAM = 3.0
MOST_SEAMS = 4
#: A gutter is at least this many lines, each varying by less than this share of the picture's range.
GUTTER, BLANK = 3, 0.01


def _seams(picture: Floats) -> list[int]:
    """Columns at which most strips jump and stay there, the strongest first. A drawn line jumps back at once."""
    height, width = len(picture) // STRIPS, picture.shape[1]
    strips = picture[: height * STRIPS].reshape(STRIPS, height, width).mean(axis=1)
    padded = np.pad(strips, ((0, 0), (3, 3)), mode="edge")
    steps = np.abs(padded[:, 3:-3] - padded[:, 2:-4])
    lasting = np.median(np.minimum(steps, np.abs(padded[:, 5:-1] - padded[:, :-6])), axis=0)
    usual = median_filter(np.median(steps, axis=0), 17)
    margin = max(NARROWEST, int(NARROWEST_SHARE * width))
    found = [column for column in np.flatnonzero(lasting > SEAM * usual) if margin <= column <= width - margin]
    return [int(column) for column in sorted(found, key=lambda column: -lasting[column])[:MOST_SEAMS]]


def _between_gutters(lines: Floats, blank: float) -> slice:
    """The longest run of lines that no gutter crosses. That leaves out frames and captions."""
    is_blank = np.pad(np.ptp(lines, axis=1) <= blank, GUTTER, constant_values=True)
    in_gutter = binary_opening(is_blank, np.ones(GUTTER, bool))
    runs = np.flatnonzero(np.diff(in_gutter)).reshape(-1, 2) + 1 - GUTTER
    return slice(*map(int, max(runs, key=np.diff, default=(0, 0))))


def _trimmed(picture: Floats, side: slice, blank: float) -> tuple[slice, slice]:
    columns = _between_gutters(picture[:, side].T, blank)
    columns = slice(side.start + columns.start, side.start + columns.stop) if columns.stop else side
    return _between_gutters(picture[:, columns], blank), columns


def _is_scan_beside_fundus(scan: Layers, other: Layers) -> bool:
    """Each side is judged against the other too, so that a dim scan and an unevenly lit fundus both pass."""
    is_fundus = other.structure > 1 and not other.is_banded and other.down < max(LAYERED, scan.down / 3)
    return is_fundus and (scan.is_banded or scan.down > 1.5 * max(other.down, 1))


def find_panel(frames: Array) -> tuple[slice, slice] | None:
    """The scan's rows and columns in (..., rows, columns), if a seam has layers on one side and none on the other."""
    if min(frames.shape[-2:]) < 2 * NARROWEST:
        return None
    picture = np.nan_to_num(frames[tuple(side // 2 for side in frames.shape[:-2])].astype(np.float32)).clip(-1e30, 1e30)
    blank = BLANK * float(np.ptp(picture))
    for seam in _seams(picture):
        sides = [_trimmed(picture, side, blank) for side in (slice(0, seam), slice(seam, picture.shape[1]))]
        left, right = (find_layers(picture[side]) for side in sides)
        for panel, scan, other in ((sides[1], right, left), (sides[0], left, right)):
            if _is_scan_beside_fundus(scan, other):
                return panel
    return None
