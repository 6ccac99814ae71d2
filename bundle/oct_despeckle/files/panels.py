"""The B-scan in a picture that also shows the fundus beside, above or below it, as viewers export them."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_opening, maximum_filter1d

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.files.layers import LAYERED, find_layers

#: Rows are judged in this many strips. A seam crosses them all, and a shadow only the few that hold tissue.
STRIPS = 16
#: Neither panel is narrower than this share of the picture, or than this many pixels.
NARROWEST_SHARE, NARROWEST = 0.1, 32
#: This many columns on each side are compared, and at a seam they differ this many times more than is usual.
REACH, SEAM = 8, 4.0
MOST_SEAMS = 4
#: The least correlation of depth profiles that show the same layers.
SAME_LAYERS = 0.45
#: A fundus picture is about square. Its height is at least this share of its width.
FLATTEST_FUNDUS = 0.6
#: Nearly every scan has seams along its layers. Looking at only so many columns keeps that cheap.
SEARCHED_COLUMNS = 96
#: A gutter is at least this many lines, each varying by less than this share of the picture's range.
GUTTER, BLANK = 3, 0.01

#: Rows and columns.
type Panel = tuple[slice, slice]


def _seams(picture: Floats, blank: float) -> list[int]:
    """Where a gutter starts, and then where the brightness or the grain of most strips changes, the strongest first.

    The measure is the log of the ratio by which a strip's variance falls when each side gets a Gaussian of its own.
    """
    height, width = len(picture) // STRIPS, picture.shape[1]
    strips = picture[: height * STRIPS].reshape(STRIPS, height, width)
    moments = np.stack([strips.mean(axis=1), np.einsum("shw,shw->sw", strips, strips) / height], dtype=np.float64)
    windows = sliding_window_view(moments, REACH, axis=-1).mean(axis=-1)
    left, right = windows[..., :-REACH], windows[..., REACH:]
    spreads = [np.log(square - mean**2 + blank**2) for mean, square in (left, right, (left + right) / 2)]
    gains = spreads[2] - (spreads[0] + spreads[1]) / 2
    strength, weakest = gains.mean(axis=0), np.quantile(gains, 0.25, axis=0)
    is_peak = (strength == maximum_filter1d(strength, 2 * REACH)) & (weakest > SEAM * np.median(gains))
    peaks = sorted(np.flatnonzero(is_peak), key=lambda at: -strength[at])
    is_blank = (np.ptp(strips, axis=1) <= blank).mean(axis=0) > 0.85  # a caption may cross a gutter
    found = [*np.flatnonzero(is_blank[1:] & ~is_blank[:-1]) + 1, *np.add(peaks, REACH)]
    margin = max(NARROWEST, NARROWEST_SHARE * width)
    return [int(column) for column in found if margin <= column <= width - margin][:MOST_SEAMS]


def _between_gutters(lines: Floats, blank: float) -> slice:
    """The longest run of lines that no gutter crosses. That leaves out frames and captions."""
    is_blank = np.pad(np.ptp(lines, axis=1) <= blank, GUTTER, constant_values=True)
    in_gutter = binary_opening(is_blank, np.ones(GUTTER, bool))
    runs = np.flatnonzero(np.diff(in_gutter)).reshape(-1, 2) + 1 - GUTTER
    return slice(*map(int, max(runs, key=np.diff, default=(0, 0))))


def _trimmed(picture: Floats, side: slice, blank: float) -> tuple[slice, slice]:
    rows = _between_gutters(picture[:, side], blank)
    shown = side.start + np.flatnonzero(np.ptp(picture[rows, side], axis=0) > blank) if rows.stop else []
    return rows, slice(int(shown[0]), int(shown[-1]) + 1) if len(shown) else side


def _is_scan_beside_fundus(panel: Floats, rest: Floats) -> bool:
    """Each side is judged against the other too, so that a dim scan and an unevenly lit fundus both pass."""
    scan, other = find_layers(panel), find_layers(rest)
    is_fundus = other.structure > 1 and not other.is_banded and max(other.down, other.across) < 1.5 * LAYERED
    return is_fundus and scan.down > scan.across and (scan.is_banded or scan.down > 1.5 * max(other.down, 1))


def _is_scan_over_fundus(panel: Floats, rest: Floats) -> bool:
    """Or under it. A scan's own layers are seams too, so this asks for more: the space beyond them is flat and dark."""
    if len(rest) < FLATTEST_FUNDUS * rest.shape[1] or np.median(rest[::4, ::4]) <= panel.mean():
        return False
    return find_layers(rest).is_fundus and _is_scan_beside_fundus(panel, rest)


def _layers_cross(picture: Floats, seam: int) -> bool:
    """Layers run on through the edge of a shadow, and stop at a seam."""
    height = max(1, len(picture) // (4 * STRIPS))
    near = picture[: len(picture) // height * height, seam - REACH : seam + REACH].reshape(-1, height, 2, REACH)
    steps = np.diff(near.mean(axis=(1, 3)), axis=0)
    most = np.quantile(np.abs(steps), 0.8, axis=0)  # or the one edge of a caption would decide
    left, right = steps.clip(-most, most).T
    return bool(left @ right > SAME_LAYERS * np.linalg.norm(left) * np.linalg.norm(right))


def _halves(picture: Floats, blank: float) -> Iterator[tuple[Panel, Panel]]:
    """What lies on either side of each seam that runs down the picture, both ways round."""
    for seam in _seams(picture, blank) if picture.shape[1] >= 2 * NARROWEST else ():
        if not _layers_cross(picture, seam):
            left, right = (_trimmed(picture, side, blank) for side in (slice(0, seam), slice(seam, picture.shape[1])))
            yield from ((right, left), (left, right))


def _side_by_side(picture: Floats, blank: float) -> Panel | None:
    for panel, rest in _halves(picture, blank):
        if min(picture[panel].shape) >= NARROWEST and _is_scan_beside_fundus(picture[panel], picture[rest]):
            return panel
    return None


def _stacked(picture: Floats, blank: float) -> Panel | None:
    step = max(1, picture.shape[1] // SEARCHED_COLUMNS)
    for (_, rows), (columns, other_rows) in _halves(picture[:, ::step].T.copy(), blank):
        rest = picture[other_rows, columns.start * step : columns.stop * step]
        if min(*rest.shape, len(picture[rows])) >= NARROWEST and _is_scan_over_fundus(picture[rows], rest):
            columns, rows = _trimmed(picture.T, rows, blank)
            return (rows, columns) if columns.stop - columns.start >= NARROWEST else None
    return None


def find_panel(frames: Array) -> Panel | None:
    """The scan's rows and columns in (..., rows, columns), if a seam has layers on one side and none on the other."""
    if min(frames.shape[-2:]) < NARROWEST:
        return None
    picture = frames[tuple(side // 2 for side in frames.shape[:-2])].astype(np.float32)
    picture[~(np.abs(picture) < 1e18)] = 0  # invalid pixels, whose squares would overflow
    picture -= picture.min()
    blank = BLANK * float(picture.max())
    return (_stacked(picture, blank) or _side_by_side(picture, blank)) if blank else None
