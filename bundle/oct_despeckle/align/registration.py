"""Diffeomorphic registration of one B-scan to another, with ITK's demons."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter

from oct_despeckle.align.context import Scan, find_shifts, noise_signature, shares_noise, shift_columns
from oct_despeckle.align.depth import SMALLEST_SIDE
from oct_despeckle.arrays import Floats

#: Registering raw speckle fits the noise, so scans are shrunk by this much, in (rows, columns), and smoothed.
SHRINK = (4, 16)
ITERATIONS = 10
#: The Gaussian that keeps the field smooth, in shrunken pixels.
STIFFNESS = 2.2
#: A neighbour is dropped when its depth profiles correlate less than this with the target's.
LEAST_MATCH = 0.55


def _sitk() -> Any:
    """Despeckling has no use for it, so it is not loaded until a scan is registered."""
    return import_module("SimpleITK")


def resize(images: Floats, shape: tuple[int, ...], mode: str) -> Floats:
    """(channels, rows, columns) at another size, covering the same area."""
    return F.interpolate(torch.from_numpy(np.ascontiguousarray(images))[None], shape, mode=mode)[0].numpy()


@dataclass(frozen=True)
class Warp:
    """Where each target pixel lies in the neighbour: a smooth coarse field, then a shift in depth for each column."""

    coarse: Floats  # (2, rows, columns) in full-size pixels: down, then right
    shifts: Floats

    def field(self, shape: tuple[int, ...]) -> Floats:
        """The whole displacement, (2, rows, columns)."""
        field = resize(self.coarse, shape, "bilinear")
        field[0] += self.shifts
        return field

    def apply(self, scan: Floats) -> Floats:
        """The neighbour on the target's pixels, with NaN where it has nothing to show."""
        rows, columns = scan.shape
        down, right = torch.from_numpy(self.field(scan.shape))
        z = (down + torch.arange(0.5, rows)[:, None]) * (2 / rows) - 1
        x = (right + torch.arange(0.5, columns)) * (2 / columns) - 1
        grid = torch.stack([x, z], dim=-1)[None]
        warped = F.grid_sample(torch.from_numpy(scan)[None, None], grid, "bilinear", "border", align_corners=False)
        return warped[0, 0].masked_fill_(z.abs() > 1, torch.nan).numpy()


class RegisteredScan(Scan):
    """A scan, with the small smooth copy that demons sees of it."""

    @cached_property
    def small(self) -> Floats:
        return shrink(self.pixels)


def shrink(scan: Floats) -> Floats:
    shape = tuple(max(side // factor, 4) for side, factor in zip(scan.shape, SHRINK, strict=True))
    small = gaussian_filter(resize(scan[None], shape, "area")[0], 0.7)
    return (small - small.mean()) / (small.std() + 1e-9)


def demons(fixed: Floats, moving: Floats) -> Floats:
    """The displacement (2, rows, columns), down and right, at which `moving` shows each pixel of `fixed`.

    ITK's filter is called through SimpleITK, since the `itk` package takes ten seconds and a gigabyte to load it.
    """
    sitk = _sitk()
    registration = sitk.DiffeomorphicDemonsRegistrationFilter()
    registration.SetNumberOfIterations(ITERATIONS)
    registration.SetStandardDeviations(STIFFNESS)
    registration.SetMaximumUpdateStepLength(1.0)
    registration.SetMaximumRMSError(0.0)
    registration.SetNumberOfThreads(1)
    registration.SetNumberOfWorkUnits(1)
    return _as_field(registration.Execute(sitk.GetImageFromArray(fixed), sitk.GetImageFromArray(moving)))


def _as_field(image: Any) -> Floats:
    return np.moveaxis(_sitk().GetArrayFromImage(image)[..., ::-1], -1, 0).astype(np.float32)  # ITK's order is (x, y)


def _by_demons(target: RegisteredScan, moving: Floats) -> Floats:
    pixel = np.divide(target.pixels.shape, target.small.shape, dtype=np.float32)[:, None, None]
    return demons(target.small, shrink(moving)) * pixel


def greedy(target: RegisteredScan, moving: Floats) -> Floats:
    """The paper's program, at full size and with its authors' settings. It is many times slower, and fits the noise."""
    from picsl_greedy import Greedy2D

    program, sitk = Greedy2D(), _sitk()
    images = {"fixed": sitk.GetImageFromArray(target.pixels), "moving": sitk.GetImageFromArray(moving)}
    program.execute("-i fixed moving -n 100x50x10 -m NCC 4x4 -V 0 -o warp", **images, warp=None)
    return _as_field(program["warp"])


METHODS = {"demons": _by_demons, "greedy": greedy}


def register(target: RegisteredScan, neighbours: dict[int, RegisteredScan], method: str = "demons") -> dict[int, Warp]:
    """The warps of those neighbours that match the target and bring noise of their own.

    A shift in depth takes out jumps and tilt, which are beyond the reach of demons.
    """
    warps: dict[int, Warp] = {}
    if min(target.pixels.shape) < SMALLEST_SIDE:
        return warps
    seen = [noise_signature(target.pixels)]
    for index, neighbour in neighbours.items():
        shifts, match = find_shifts(target, neighbour)
        if match < LEAST_MATCH:
            continue
        shifted = shift_columns(neighbour.pixels, shifts)
        signature = noise_signature(shifted)
        if any(shares_noise(signature, other) for other in seen):
            continue
        seen.append(signature)
        warps[index] = Warp(METHODS[method](target, shifted), shifts.astype(np.float32))
    return warps
