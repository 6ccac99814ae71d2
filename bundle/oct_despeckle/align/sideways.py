"""Sideways jumps of the eye between one scan and the next. Pairs are (pairs, rows, columns), aligned in depth."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from oct_despeckle.batches import median, pick

#: A saccade seldom takes the eye further than this share of a scan's width.
FURTHEST = 1 / 8
#: Sloping layers can feign a jump of fewer columns, and the network is trained to bear one that small.
LEAST_JUMP = 4
#: A jump must line the scans' detail up by this many standard errors, and this many times better than staying put.
LEAST_SIGNIFICANCE, LEAST_GAIN = 4.5, 2.0
#: Detail is compared in bands of this many rows, which is about a layer.
BAND = 8
#: Detail is what departs from the mean of this many columns to each side, which is wider than a vessel's shadow.
LEVEL_REACH = 7


def _detail_spectra(scans: Tensor, length: int) -> Tensor:
    """The detail along each band of rows, stronger in bright tissue, and clipped so that no one vessel decides."""
    bands = scans[:, : scans.shape[1] // BAND * BAND].unflatten(1, (-1, BAND)).sum(dim=2)
    bands = bands - bands[:, :1, :1]  # a blank scan's running totals are then exact
    wide = torch.cat([bands[..., : LEVEL_REACH + 1].flip(2), bands, bands[..., -LEVEL_REACH:].flip(2)], dim=2)
    totals, window = wide.cumsum(dim=2), 2 * LEVEL_REACH + 1
    level = (totals[..., window:] - totals[..., :-window]).div_(window)
    detail = (wide[..., LEVEL_REACH : -LEVEL_REACH - 1] + bands).div_(2).sub_(level)
    limit = 2 * detail.square().mean(dim=(1, 2), keepdim=True).sqrt()
    brightness = level - level.amin(dim=(1, 2), keepdim=True)
    return torch.fft.rfft(detail.clamp_(min=-limit).clamp_(max=limit).mul_(brightness), length)


def _matches(targets: Tensor, neighbours: Tensor) -> Tensor:
    """(pairs, 2 x columns): how well the detail agrees at each jump. No jump is in the middle."""
    columns = targets.shape[2]
    length = 2 * next_fast_len(columns, real=True)
    ours, theirs = (_detail_spectra(scans, length) for scans in (targets, neighbours))
    return torch.fft.irfft((ours.conj() * theirs).sum(dim=1)).roll(columns, 1)[:, : 2 * columns]


def find_jumps(targets: Tensor, neighbours: Tensor) -> Tensor:
    """How many columns further right each neighbour shows the same anatomy, or 0 unless that is clear."""
    matches, columns = _matches(targets, neighbours), targets.shape[2]
    reach = int(columns * FURTHEST)
    best, place = matches[:, columns - reach : columns + reach + 1].max(dim=1)
    chance = 1.48 * median(matches[:, columns // 2 : columns // 2 + columns].abs())  # a robust standard deviation
    is_clear = best > torch.maximum(LEAST_SIGNIFICANCE * chance, LEAST_GAIN * matches[:, columns])
    return (place - reach) * (is_clear & ((place - reach).abs() >= LEAST_JUMP))


def is_better(jumps: Tensor, targets: Tensor, neighbours: Tensor) -> Tensor:
    """Whether each jump beats none. The jumps between two scans may not add up: the eye can come back unnoticed."""
    matches, columns = _matches(targets, neighbours), targets.shape[2]
    return (jumps.abs() < columns // 2) & (pick(matches, columns + jumps) > matches[:, columns])
