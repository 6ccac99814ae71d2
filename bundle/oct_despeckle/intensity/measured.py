"""Scans as they are stored, and which of their pixels hold a measurement."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from oct_despeckle.batches import has_nan
from oct_despeckle.intensity.fill import blank_out_fill

#: Floats this large mark invalid pixels, as in Heidelberg's files.
INVALID_ABOVE = 1e37
#: Torch can do little with unsigned integers of more than a byte, so those are moved as signed ones.
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _widened(stored: Tensor) -> Tensor:
    """A copy in the narrowest float that loses no precision."""
    dtype = torch.float32 if stored.dtype == torch.float32 or stored.itemsize <= 2 else torch.float64
    return stored.to(dtype, memory_format=torch.contiguous_format, copy=True)


def is_invalid(stored: Tensor) -> Tensor:
    return ~(_widened(stored).abs_() <= INVALID_ABOVE)


def valid_values(stored: Tensor) -> Tensor:
    """A copy that loses no precision, with NaN for invalid pixels."""
    values = _widened(stored)
    if stored.is_floating_point() and not values.abs().amax() <= INVALID_ABOVE:
        values.masked_fill_(is_invalid(stored), torch.nan)
    return values


def measured_values(stored: Tensor) -> Tensor:
    """As `valid_values`, with NaN for fill values, bars and borders too."""
    values = valid_values(stored)
    blank_out_fill(values)
    return values


@dataclass(frozen=True)
class Measured:
    """(scans, rows, columns) in their own dtype, and their holes: the pixels without a measurement, if any."""

    stored: Tensor
    holes: Tensor | None

    @classmethod
    def of(cls, stored: Tensor) -> Self:
        values = measured_values(stored)
        return cls(stored, values.isnan() if has_nan(values) else None)

    @classmethod
    def joined(cls, stored: Tensor, parts: list[Self]) -> Self:
        """From the consecutive `parts` of `stored`."""
        if all(part.holes is None for part in parts):
            return cls(stored, None)
        holes = [
            stored.new_zeros(part.stored.shape, dtype=torch.bool) if part.holes is None else part.holes
            for part in parts
        ]
        return cls(stored, torch.cat(holes))

    def __getitem__(self, scans: slice) -> Self:
        return type(self)(self.stored[scans], None if self.holes is None else self.holes[scans])

    def values(self) -> Tensor:
        """A float copy, with NaN in the holes."""
        return self.filled(_widened(self.stored), torch.nan)

    def filled(self, images: Tensor, value: float) -> Tensor:
        """`images`, with the holes set to `value` in place."""
        return images if self.holes is None else images.masked_fill_(self.holes, value)

    def stored_like(self, values: Tensor) -> Tensor:
        """`values` in the stored dtype, with whatever the holes held. They must be within its range."""
        dtype = self.stored.dtype
        result = (values if dtype.is_floating_point else values.round()).to(dtype)
        if self.holes is None:
            return result
        movable = SIGNED.get(dtype, dtype)
        return torch.where(self.holes, self.stored.view(movable), result.view(movable)).view(dtype)
