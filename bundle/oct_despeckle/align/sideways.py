"""Sideways jumps of the eye between one scan and the next."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from oct_despeckle.align.context import Scan, find_shifts, shift_columns
from oct_despeckle.arrays import Floats

#: A saccade seldom takes the eye further than this share of a scan's width.
FURTHEST = 1 / 8
#: Shadows of two scans correlate by about 0.1 by chance. A jump must line them up better than staying put by this much.
LEAST_SHADOW_GAIN = 0.25
#: One oblique vessel also moves its shadow, so all of the scans' detail must agree this many times better too.
LEAST_DETAIL_GAIN = 1.5
#: Detail is compared in bands of this many rows, which is about a layer.
BAND = 8


def slide(scan: Floats, jump: int) -> Floats:
    """Move a scan `jump` columns to the left. Columns that come in from outside are reflections."""
    columns = scan.shape[1]
    index = np.pad(np.arange(columns), abs(jump), mode="reflect")[abs(jump) + jump :][:columns]
    return scan.take(index, axis=1)


def _band_detail(scan: Floats) -> Floats:
    """Lateral detail in each band of rows, less what all bands share: that is shadow, which has had its say."""
    bands = scan[: len(scan) // BAND * BAND].reshape(-1, BAND, scan.shape[1]).mean(axis=1)
    detail = gaussian_filter1d(bands, 1) - gaussian_filter1d(bands, 5)
    return detail - detail.mean(axis=0)


def _agreement(target: Scan, neighbour: Scan) -> float:
    aligned = shift_columns(neighbour.pixels, find_shifts(target, neighbour)[0])
    ours, theirs = _band_detail(target.pixels), _band_detail(aligned)
    return float(np.vdot(ours, theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-12))


def find_jump(target: Scan, neighbour: Scan) -> int:
    """How many columns further right the neighbour shows the same anatomy, or 0 unless that is clear."""
    columns = target.pixels.shape[1]
    reach = int(columns * FURTHEST)
    matches = np.correlate(np.pad(neighbour.shadows, reach), target.shadows)
    jump = int(matches.argmax()) - reach
    if abs(jump) < 2 or matches.max() < max(matches[reach], 0) + LEAST_SHADOW_GAIN:
        return 0
    chance = 3 / (target.pixels.size / BAND / 4) ** 0.5  # three standard errors, for detail about 4 columns wide
    moved = _agreement(target, Scan(slide(neighbour.pixels, jump)))
    return jump if moved > LEAST_DETAIL_GAIN * max(_agreement(target, neighbour), 0) + chance else 0
