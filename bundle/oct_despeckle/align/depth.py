"""Aligning pairs of scans in depth, by whole pixels: that is cheap, and leaves their noise as it is."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from oct_despeckle.batches import median, pick, transposed, upload

STRIPS = 16
#: Smaller scans have too little in a strip to be aligned.
SMALLEST_SIDE = 32
#: Layers' edges lie between Gaussian blurs of these sigmas, in rows: finer detail is speckle.
EDGE_SIGMAS = (1.5, 12)
#: The sigma, in strips, with which neighbouring strips steady each other.
ACROSS_STRIPS = 0.75
#: Tilts are tried in steps of this many rows at the scan's sides, and one step for every `ROWS_PER_TILT` each way.
TILT_STEP, ROWS_PER_TILT = 3, 24
#: A strip may lie less than this many rows off the best straight line.
BEND = 5


class Strips(NamedTuple):
    """What depends on a scan's width alone."""

    members: Tensor  # (columns, strips): 1 where the column belongs to the strip
    widths: Tensor
    middles: Tensor  # each strip's middle column
    blur: Tensor  # (strips, strips)
    to_columns: Tensor  # (strips, columns): linear interpolation


@lru_cache(maxsize=8)
def _strips(columns: int, device: torch.device) -> Strips:
    edges, each = np.linspace(0, columns, STRIPS + 1).astype(int), np.eye(STRIPS, dtype=np.float32)
    centres = (np.arange(STRIPS) + 0.5) * columns / STRIPS
    tables = (
        np.repeat(each, np.diff(edges), axis=0),
        np.diff(edges).astype(np.float32),
        (edges[:-1] + edges[1:]) // 2,
        gaussian_filter1d(each, ACROSS_STRIPS, axis=1, mode="nearest"),
        np.array([np.interp(np.arange(columns), centres, one) for one in each], np.float32),
    )
    return Strips(*(upload(table, device) for table in tables))


@lru_cache(maxsize=8)
def _edge_filter(rows: int, device: torch.device) -> Tensor:
    """Its frequency response, for a profile that is followed by its mirror image."""
    fine, coarse = (gaussian_filter1d(np.eye(1, 2 * rows)[0], sigma, mode="wrap") for sigma in EDGE_SIGMAS)
    return upload(np.fft.rfft(fine - coarse).real.astype(np.float32), device)


def _lags(rows: int) -> int:
    """The length of a correlation in depth, which leaves it room not to wrap round."""
    return 2 * next_fast_len(rows, real=True)


class Lines(NamedTuple):
    """The straight lines through the strips' correlations that are tried. Jumps run from half the rows up."""

    straight: Tensor  # (tilts, strips): the shift of each strip, before the jump
    places: Tensor  # (jumps x tilts, strips): where each line crosses the correlations, laid end to end


@lru_cache(maxsize=4)
def _lines(rows: int, device: torch.device) -> Lines:
    reach, lags = rows // ROWS_PER_TILT, _lags(rows)
    straight = TILT_STEP * np.arange(-reach, reach + 1)[:, None] * np.linspace(-1, 1, STRIPS)
    shifts = straight.round().astype(np.int32) + np.arange(rows, dtype=np.int32)[:, None, None] - rows // 2
    places = shifts % lags + lags * np.arange(STRIPS, dtype=np.int32)
    return Lines(upload(straight.astype(np.float32), device), upload(places.reshape(-1, STRIPS), device))


def values_in_a_fit(rows: int) -> int:
    """About how many numbers `fit_shifts` holds for each pair."""
    return rows * (2 * rows // ROWS_PER_TILT + 1) + STRIPS * _lags(rows)


class Summary(NamedTuple):
    """What alignment needs of each scan."""

    profiles: Tensor  # (scans, strips, rows): the mean of each vertical strip
    spectra: Tensor  # (scans, strips, frequencies): the Fourier transform of their edges, at unit energy

    @classmethod
    def of(cls, scans: Tensor) -> Self:
        rows, strips = scans.shape[1], _strips(scans.shape[2], scans.device)
        profiles = (scans @ strips.members / strips.widths).mT.contiguous()
        # Blank borders would otherwise be the strongest edges of all.
        varies = (scans.diff().abs_() @ strips.members[:-1]).sign_().mT
        levels = (profiles - median(profiles.flatten(1))[:, None, None]) * varies
        mirrored = torch.fft.rfft(torch.cat([levels, levels.flip(2)], dim=2))
        edges = torch.fft.irfft(mirrored * _edge_filter(rows, scans.device))[:, :, :rows]
        energy = torch.linalg.vector_norm(edges, dim=(1, 2), keepdim=True)
        return cls(profiles, torch.fft.rfft(edges / (energy + 1e-9), _lags(rows)))

    def take(self, scans: Tensor) -> Self:
        return type(self)(*(field.index_select(0, scans) for field in self))


def _best_line(correlation: Tensor, rows: int) -> Tensor:
    """(pairs, strips): the shifts along the straight line whose correlations add up to the most."""
    pairs, lines = len(correlation), _lines(rows, correlation.device)
    table = transposed(correlation.reshape(1, pairs, -1))[0].contiguous()
    scores = F.embedding_bag(lines.places, table, mode="sum").view(rows, -1, pairs)
    tilt = scores.amax(dim=0).argmax(dim=0)
    jump = scores.gather(1, tilt.expand(rows, 1, pairs))[:, 0].argmax(dim=0)
    return lines.straight[tilt] + (jump[:, None] - rows // 2)


def fit_shifts(targets: Summary, neighbours: Summary, columns: int) -> tuple[Tensor, Tensor]:
    """How many rows deeper each neighbour's columns lie, (pairs, columns), and how well the pair matches, up to 1.

    The best straight line through the strips' correlations gives the jump and the tilt. Each strip then refines it.
    """
    rows, strips = targets.profiles.shape[2], _strips(columns, targets.profiles.device)
    correlation = torch.fft.irfft(targets.spectra.conj() * neighbours.spectra)
    straight = _best_line(correlation, rows)
    line, nearby = straight.round(), torch.arange(-BEND, BEND + 1, device=straight.device)
    local = strips.blur.T @ correlation.gather(2, (line.long()[:, :, None] + nearby) % _lags(rows))
    peak = local[:, :, 1:-1].argmax(dim=2) + 1
    left, middle, right = (pick(local, peak + step) for step in (-1, 0, 1))
    fraction = ((right - left) / (2 * (2 * middle - left - right).clamp(min=1e-9))).clamp(-0.5, 0.5)
    bend = (line + (peak - BEND) + fraction - straight) @ strips.blur
    return (straight + bend) @ strips.to_columns, middle.sum(dim=1)


def whole_rows(shifts: Tensor, rows: int) -> Tensor:
    return shifts.nan_to_num().round_().clamp_(1 - rows, rows - 1).long()


def brightness_gaps(targets: Summary, neighbours: Summary, shifts: Tensor) -> Tensor:
    """How much darker each neighbour is. The signal's strength drifts between scans, and must not pull on a target."""
    profiles, strips = neighbours.profiles, _strips(shifts.shape[1], shifts.device)
    rows = profiles.shape[2]
    mirrored = torch.cat([profiles[:, :, 1:].flip(2), profiles, profiles[:, :, :-1].flip(2)], dim=2)
    starts = torch.arange(rows - 1, mirrored.numel(), mirrored.shape[2], device=shifts.device)
    theirs = mirrored.view(-1).unfold(0, rows, 1).index_select(0, starts + shifts[:, strips.middles].flatten())
    return median((targets.profiles - theirs.view_as(profiles)).mean(dim=1))
