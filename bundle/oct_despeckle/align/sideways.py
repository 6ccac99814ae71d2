"""Sideways jumps of the eye between one scan and the next."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from oct_despeckle.align.context import Scan, shift_columns
from oct_despeckle.arrays import Array, Floats

#: A saccade seldom takes the eye further than this share of a scan's width.
FURTHEST = 1 / 8
#: Sloping layers can feign a jump of fewer columns, and the network is trained to bear one that small.
LEAST_JUMP = 4
#: A jump must line the scans' detail up by this many standard errors, and this many times better than staying put.
LEAST_SIGNIFICANCE, LEAST_GAIN = 4.5, 2.0
#: Detail is compared in bands of this many rows, which is about a layer.
BAND = 8


def slide(scan: Floats, jump: int) -> Floats:
    """Move a scan `jump` columns to the left. Columns that come in from outside are reflections."""
    columns = scan.shape[1]
    index = np.pad(np.arange(columns), abs(jump), mode="reflect")[abs(jump) + jump :][:columns]
    return scan.take(index, axis=1)


def _detail_spectrum(scan: Floats, length: int) -> Array:
    """The detail along each band of rows, stronger in bright tissue, and clipped so that no one vessel decides."""
    bands = scan[: len(scan) // BAND * BAND].reshape(-1, BAND, scan.shape[1]).mean(axis=1)
    level = uniform_filter1d(bands, 15)
    detail = uniform_filter1d(bands, 2) - level
    limit = 2 * detail.std()
    return fft.rfft(np.clip(detail, -limit, limit) * (level - level.min()), length)


def sideways_matches(target: Scan, neighbour: Scan, shifts: Floats) -> Floats:
    """How well the detail agrees, indexed by jump, so that jumps to the left count from the end.

    `shifts` aligns the two scans in depth.
    """
    length = fft.next_fast_len(2 * target.pixels.shape[1])
    ours, theirs = (_detail_spectrum(scan, length) for scan in (target.pixels, shift_columns(neighbour.pixels, shifts)))
    return fft.irfft((ours.conj() * theirs).sum(axis=0), length)


def find_jump(target: Scan, neighbour: Scan, shifts: Floats) -> int:
    """How many columns further right the neighbour shows the same anatomy, or 0 unless that is clear."""
    matches, columns = sideways_matches(target, neighbour, shifts), target.pixels.shape[1]
    reach = int(columns * FURTHEST)
    jump = int(matches[np.arange(-reach, reach + 1)].argmax()) - reach
    chance = 1.48 * np.median(np.abs(matches[np.arange(-columns // 2, columns // 2)]))  # a robust standard deviation
    clear = matches[jump] > max(LEAST_SIGNIFICANCE * chance, LEAST_GAIN * matches[0])
    return jump if clear and abs(jump) >= LEAST_JUMP else 0
