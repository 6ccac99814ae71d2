"""Repeated frames of one place, aligned and averaged. Despeckling their mean beats both it and any one frame."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from oct_despeckle.align.context import Scan, find_shifts, shift_columns, slide
from oct_despeckle.align.depth import SMALLEST_SIDE
from oct_despeckle.align.registration import LEAST_MATCH
from oct_despeckle.align.sideways import FURTHEST
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.intensity.scale import Scale, fit_scale, measurements
from oct_despeckle.workers import count_workers, in_parallel

#: A frame is spoiled when `DARK_STRIPS` of its 16 strips have under this share of the best frame's contrast there.
LEAST_CONTRAST, DARK_STRIPS = 0.5, 2
#: A sideways shift counts when its correlation is this many standard deviations above the others.
LEAST_PEAK = 3.5


@dataclass(frozen=True)
class Combined:
    scans: Array  # (scans, rows, columns)
    left_out: list[tuple[int, int]]  # the scan and the repeat, from 0, of each frame that was spoiled or did not match


@dataclass(frozen=True)
class Motion:
    """A frame shows the target's column x at x + `right`, and `down[x]` rows deeper."""

    right: float
    down: Floats
    match: float

    def undo(self, frame: Floats, interpolation: str) -> Floats:
        """The frame on the target's pixels, with NaN where it has nothing to show."""
        rows, columns = frame.shape
        z = (np.arange(0.5, rows)[:, None] + self.down) * (2 / rows) - 1
        x = np.broadcast_to((np.arange(0.5, columns) + self.right) * (2 / columns) - 1, z.shape)
        grid = torch.from_numpy(np.stack([x, z], axis=-1).astype(frame.dtype))[None]
        moved = F.grid_sample(torch.from_numpy(frame)[None, None], grid, interpolation, "border", align_corners=False)
        return np.where((np.abs(x) > 1) | (np.abs(z) > 1), np.nan, moved[0, 0].numpy())


def _lateral_detail(pixels: Floats) -> Floats:
    """Shadows, vessels and texture: what moves with the eye sideways, unlike the layers."""
    bands = gaussian_filter(pixels, (2, 1))[::2]
    return bands - gaussian_filter1d(bands, 8)


def _sideways_shift(target: Floats, frame: Floats, reach: int) -> float:
    """How much further right the frame's detail lies, up to `reach` columns, or 0 if no shift stands out."""
    size = fft.next_fast_len(2 * target.shape[1], real=True)
    ours, theirs = (fft.rfft(_lateral_detail(pixels), size) for pixels in (target, frame))
    correlation = np.roll(fft.irfft((ours.conj() * theirs).sum(axis=0), size), size // 2)
    chance = 1.4826 * np.median(np.abs(correlation[size * 3 // 8 : size * 5 // 8]))
    peak = size // 2 - reach + int(correlation[size // 2 - reach : size // 2 + reach + 1].argmax())
    left, middle, right = correlation[peak - 1 : peak + 2]
    if not middle > LEAST_PEAK * chance:
        return 0.0
    return float(peak - size // 2 + np.clip((right - left) / (2 * max(2 * middle - left - right, 1e-9)), -0.5, 0.5))


def find_motion(target: Scan, frame: Scan) -> Motion:
    """Depth first, since the layers show it whatever the shift sideways; then sideways, and both once more."""
    down, match = find_shifts(target, frame)
    reach = max(int(frame.pixels.shape[1] * FURTHEST), 1)
    right = _sideways_shift(target.pixels, shift_columns(frame.pixels, down), reach)
    if jump := round(right):
        slid = Scan(slide(frame.pixels, jump))
        down, match = find_shifts(target, slid)
        right = jump + _sideways_shift(target.pixels, shift_columns(slid.pixels, down), 2)
    return Motion(right, down, match)


def _unspoiled(frames: list[Scan]) -> list[int]:
    """The frames that no blink has darkened, in whole or in part. If there are none, the best one."""
    contrast = np.array([gaussian_filter1d(frame.summary.profiles[0].numpy(), 3).std(axis=1) for frame in frames])
    dark = (contrast < LEAST_CONTRAST * contrast.max(axis=0)).sum(axis=1)
    return np.flatnonzero(dark < DARK_STRIPS).tolist() or [int(dark.argmin())]


def _motions(frames: list[Scan]) -> tuple[int, dict[int, Motion]]:
    """The first frame that most others match, and the motion of those from it."""
    usable, best = _unspoiled(frames), list[tuple[int, dict[int, Motion]]]()
    for target in usable[:2]:
        motions = {other: find_motion(frames[target], frames[other]) for other in usable if other != target}
        best.append((target, {other: motion for other, motion in motions.items() if motion.match >= LEAST_MATCH}))
        if 2 * len(best[-1][1]) >= len(motions):
            break
    return max(best, key=lambda found: len(found[1]))


def _combine(frames: Array, scale: Scale) -> tuple[Array, list[int]]:
    """The mean of (repeats, rows, columns), and the repeats that are not in it."""
    if min(frames.shape[1:]) < SMALLEST_SIDE:  # too small to align
        target, motions = 0, dict.fromkeys(range(1, len(frames)), Motion(0, np.zeros(frames.shape[2]), 1))
    else:
        target, motions = _motions([Scan(scale.to_unit_full_size(frame)) for frame in frames])
    own = measurements(frames[target])
    total, count = own.astype(np.float64), np.ones(own.shape)
    for index, motion in motions.items():
        # A cubic's undershoot beside a bright grain would outweigh dim linear tissue.
        moved = motion.undo(measurements(frames[index]), "bilinear" if scale.linear else "bicubic")
        total += np.nan_to_num(moved)
        count += ~np.isnan(moved)
    mean = np.clip(total / count, np.fmin.reduce(own, axis=None), np.fmax.reduce(own, axis=None))
    combined = frames[target].copy()
    np.copyto(combined, mean if frames.dtype.kind == "f" else np.rint(mean), "unsafe", where=~np.isnan(own))
    return combined, [index for index in range(len(frames)) if index != target and index not in motions]


def combine_repeats(repeats: Array, scale: str = "auto") -> Combined:
    """The mean of (repeats, scans, rows, columns) in their own units, on the pixels of each scan's first good frame."""
    fitted = fit_scale(repeats[0] if repeats.shape[1] > 1 else repeats[:, 0], scale)
    scans, left_out = np.empty_like(repeats[0], subok=False), []
    workers = count_workers(len(scans), repeats[:, 0].size)
    for index, (scan, spoiled) in enumerate(
        in_parallel(lambda index: _combine(repeats[:, index], fitted), range(len(scans)), workers)
    ):
        scans[index] = scan
        left_out += [(index, repeat) for repeat in spoiled]
    return Combined(scans, left_out)
