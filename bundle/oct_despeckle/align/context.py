"""Neighbouring scans as context, shifted in depth by whole pixels: that is cheap, and leaves their noise as it is."""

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
#: Below this correlation of depth profiles, two scans show different things: a blink, a jump or another eye.
LEAST_MATCH = 0.5
#: So do scans whose contrast differs by more than this factor.
MOST_CONTRAST_RATIO = 1.25
#: Above this agreement in the sign of their finest detail, two scans share their noise, and one is as good as both.
MOST_SHARED_NOISE = 0.4
#: Above this `unlikeness`, a neighbour misleads the network more than it helps. It was fitted on simulated volumes.
MOST_UNLIKENESS = 0.54
#: Blocks of this many rows and columns are wider than a speckle grain, so that each has noise of its own.
BLOCK = (4, 8)


def _block_means(scan: Floats) -> Floats:
    (height, width), (rows, columns) = BLOCK, np.floor_divide(scan.shape, BLOCK)
    bands = scan[: rows * height, : columns * width].reshape(rows, height, -1).sum(axis=1)
    return bands.reshape(rows, columns, width) @ np.full(width, 1 / (height * width), np.float32)


@dataclass
class Scan:
    """A scan, with the summary that alignment needs of it computed once."""

    pixels: Floats

    @cached_property
    def row_means(self) -> Floats:
        return self.pixels.mean(axis=1)

    @cached_property
    def contrast(self) -> float:
        return float(np.subtract(*np.percentile(self.pixels[::2, ::16], [90, 10]))) + 1e-9

    @cached_property
    def blocks(self) -> Floats:
        return _block_means(self.pixels)

    @cached_property
    def tissue_range(self) -> Floats:
        """The grey levels of empty space and of bright tissue."""
        return np.percentile(self.blocks[:, ::3], [10, 98]).astype(np.float32)

    @cached_property
    def spectrum(self) -> Array:
        """The Fourier transform in depth of each vertical strip's edges, (strips, frequencies), at unit energy."""
        rows, columns = self.pixels.shape
        edges = np.linspace(0, columns, STRIPS + 1).astype(int)
        profiles = (np.add.reduceat(self.pixels, edges[:-1], axis=1) / np.diff(edges)).T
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


def shift_columns(scan: Floats, shifts: Floats, out: Floats | None = None) -> Floats:
    """Raise each column by its shift, rounded. Rows that come in from outside are reflections."""
    rows, shifted = len(scan), np.empty_like(scan) if out is None else out
    whole = np.clip(np.round(shifts), 1 - rows, rows - 1).astype(int)
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(whole)) + 1), len(whole)]):
        source, target, shift = scan[:, start:end], shifted[:, start:end], int(whole[start])
        if shift < 0:
            source, target, shift = source[::-1], target[::-1], -shift
        target[: rows - shift] = source[shift:]
        target[rows - shift :] = source[-2::-1][:shift]
    return shifted


def shares_noise(a: Floats, b: Floats) -> bool:
    return float(np.vdot(a, b)) > MOST_SHARED_NOISE * np.sqrt(float(np.vdot(a, a)) * float(np.vdot(b, b)))


def noise_signature(scan: Floats) -> Floats:
    """The sign of the finest detail along a few rows. Anatomy has almost no say in it."""
    above, middle, below = (scan[start : len(scan) - 2 + start : 16] for start in range(3))
    return np.sign(np.diff(above - 2 * middle + below, 2))


def unlikeness(target: Scan, aligned: Floats) -> float:
    """How much an aligned neighbour's tissue differs from the target's, against the fine detail that they share.

    Both are measured in units of the noise. Anatomy that differs shows as a difference that persists from one block
    to the next, and shared detail as the covariance of the two scans' curvature along the layers.
    """
    ours, theirs, (empty, bright) = target.blocks, _block_means(aligned), target.tissue_range
    weight = np.clip(((ours + theirs)[:, 1:-1] / 2 - empty) / (bright - empty + 1e-9), 0, 1)

    def total(a: Floats, b: Floats) -> float:
        return float(np.vdot(weight * a, b)) + 1e-12

    difference = ours - theirs - (ours - theirs).mean()
    persistence = total(difference[:, 1:-1], difference[:, 2:]) / total(difference[:, 1:-1], difference[:, 1:-1])
    our_detail, their_detail = np.diff(ours, 2), np.diff(theirs, 2)
    shared = 2 * total(our_detail, their_detail) / total(our_detail - their_detail, our_detail - their_detail)
    return persistence / (max(shared, 0) + 0.2)


def _align(target: Scan, neighbour: Scan, seen: list[Floats], out: Floats) -> bool:
    """Whether the neighbour is of use. If so it is in `out`, and its noise is added to those `seen`."""
    if abs(np.log(target.contrast / neighbour.contrast)) > np.log(MOST_CONTRAST_RATIO):
        return False
    shifts, match = find_shifts(target, neighbour)
    if match < LEAST_MATCH:
        return False
    signature = noise_signature(shift_columns(neighbour.pixels, shifts, out))
    if any(shares_noise(signature, other) for other in seen):
        return False
    if unlikeness(target, out) > MOST_UNLIKENESS:
        return False
    seen.append(signature)
    # The signal's strength drifts from scan to scan, and must not pull on the target's.
    out += np.median(target.row_means - out.mean(axis=1))
    return True


def gather_context(target: Scan, neighbours: list[Scan | None], out: Floats) -> None:
    """Write the neighbours into `out`, aligned to the target. One that is absent, unlike it or a duplicate is NaN."""
    seen = [noise_signature(target.pixels)] if min(target.pixels.shape) >= SMALLEST_SIDE else []
    for slot in sorted(range(len(neighbours)), key=lambda slot: abs(2 * slot + 1 - len(neighbours))):
        neighbour = neighbours[slot]
        if not (seen and neighbour and _align(target, neighbour, seen, out[slot])):
            out[slot] = np.nan
