"""Aligning two scans in depth, by whole pixels: that is cheap, and leaves their noise as it is."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d

from oct_despeckle.arrays import Array, Floats

STRIPS = 16
ACROSS_STRIPS = gaussian_filter1d(np.eye(STRIPS), 0.75, axis=0, mode="nearest")  # a blur, as a matrix
SMALLEST_SIDE = 32
#: Above this agreement in the sign of their finest detail, two scans share their noise, and one is as good as both.
MOST_SHARED_NOISE = 0.4


@dataclass
class Scan:
    """A scan, with the summary that alignment needs of it computed once."""

    pixels: Floats

    @cached_property
    def strip_edges(self) -> Array:
        return np.linspace(0, self.pixels.shape[1], STRIPS + 1).astype(int)

    @cached_property
    def profiles(self) -> Floats:
        """The mean of each vertical strip, (strips, rows)."""
        return (np.add.reduceat(self.pixels, self.strip_edges[:-1], axis=1) / np.diff(self.strip_edges)).T.copy()

    @cached_property
    def spectrum(self) -> Array:
        """The Fourier transform in depth of each vertical strip's edges, (strips, frequencies), at unit energy."""
        rows, edges, profiles = len(self.pixels), self.strip_edges, self.profiles
        # Blank borders would otherwise be the strongest edges of all.
        blank = np.add.reduceat(self.pixels[:, 1:] != self.pixels[:, :-1], edges[:-1], axis=1, dtype=np.int16).T == 0
        profiles = np.where(blank, np.median(profiles), profiles)
        detail = gaussian_filter1d(profiles, 1.5) - gaussian_filter1d(profiles, 12)
        return fft.rfft((detail / (np.linalg.norm(detail) + 1e-9)).astype(np.float32), 2 * rows)


def find_shifts(target: Scan, neighbour: Scan) -> tuple[Floats, float]:
    """How many rows deeper each of the neighbour's columns lies, and how well the two then match, up to 1.

    The best straight line through the strips' correlations gives the jump and the tilt. Each strip then refines it.
    """
    rows, columns = target.pixels.shape
    correlation = fft.fftshift(fft.irfft(target.spectrum.conj() * neighbour.spectrum, 2 * rows), axes=1)
    strips, across = np.arange(STRIPS), np.linspace(-1, 1, STRIPS)
    slopes = 3 * np.arange(-(rows // 24), rows // 24 + 1)
    tilts = np.round(slopes[:, None] * across).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(correlation, rows, axis=1)
    scores = windows[strips, rows // 2 + tilts].sum(axis=1)
    tilt, jump = np.unravel_index(scores.argmax(), scores.shape)
    line = tilts[tilt] + jump - rows // 2

    nearby = np.arange(-5, 6)
    local = ACROSS_STRIPS @ correlation[strips[:, None], rows + line[:, None] + nearby]
    peak = local[:, 1:-1].argmax(axis=1) + 1
    left, middle, right = (local[strips, peak + step] for step in (-1, 0, 1))
    fraction = np.clip((right - left) / (2 * np.maximum(2 * middle - left - right, 1e-9)), -0.5, 0.5)
    straight = slopes[tilt] * across + jump - rows // 2
    bend = ACROSS_STRIPS @ (line + nearby[peak] + fraction - straight)
    centres = (strips + 0.5) * columns / STRIPS
    return np.interp(np.arange(columns), centres, straight + bend), float(middle.sum())


def brightness_gap(target: Scan, neighbour: Scan, shifts: Floats) -> float:
    """How much darker the neighbour is. The signal's strength drifts between scans, and must not pull on the target."""
    rows, edges = len(target.pixels), target.strip_edges
    moved = np.abs(np.arange(rows) + np.round(shifts[(edges[:-1] + edges[1:]) // 2, None]).astype(int))
    theirs = np.take_along_axis(neighbour.profiles, np.minimum(moved, 2 * rows - 2 - moved), axis=1)
    return float(np.median((target.profiles - theirs).mean(axis=0)))


def shift_columns(scan: Floats, shifts: Floats, out: Floats | None = None, add: Floats | float = 0.0) -> Floats:
    """Raise each column by its shift, rounded, and `add` to it. Rows that come in from outside are reflections."""
    rows, shifted = len(scan), np.empty_like(scan) if out is None else out
    whole = np.clip(np.round(shifts), 1 - rows, rows - 1).astype(int)
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(whole)) + 1), len(whole)]):
        source, target, shift = scan[:, start:end], shifted[:, start:end], int(whole[start])
        if shift < 0:
            source, target, shift = source[::-1], target[::-1], -shift
        target[: rows - shift] = source[shift:]
        target[rows - shift :] = source[-2::-1][:shift]
    if add:
        shifted += add
    return shifted


def shares_noise(a: Floats, b: Floats) -> bool:
    return float(np.vdot(a, b)) > MOST_SHARED_NOISE * np.sqrt(float(np.vdot(a, a)) * float(np.vdot(b, b)))


def noise_signature(scan: Floats) -> Floats:
    """The sign of the finest detail along a few rows. Anatomy has almost no say in it."""
    above, middle, below = (scan[start : len(scan) - 2 + start : 16] for start in range(3))
    return np.sign(np.diff(above - 2 * middle + below, 2))
