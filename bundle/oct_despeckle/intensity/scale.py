"""To the network's [-1, 1] and back to the input's own grey scale and size. One scale serves a whole volume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.batches import CPU, extremes, shared, upload
from oct_despeckle.errors import InputError
from oct_despeckle.intensity.enlargement import find_enlargement
from oct_despeckle.intensity.linear import Logarithm, Segments, fit_logarithm, guess_linear
from oct_despeckle.intensity.measured import Measured, is_invalid, measured_values, valid_values
from oct_despeckle.intensity.mending import mend_hot_pixels, mirror_into_holes
from oct_despeckle.intensity.noise import typical_noise
from oct_despeckle.intensity.resizing import resized

SCALES = ("auto", "log", "linear")
SAMPLED_SCANS = 5
SAMPLED_PIXELS = 200_000
#: In a blank scan, fewer pixels than this differ from the next. That leaves room for a caption.
LEAST_VARYING = 0.01


def _is_blank(scan: Array | Tensor) -> bool:
    rows = valid_values(upload(scan[:: max(len(scan) // 32, 1)]))
    return int(rows.diff().nan_to_num_().count_nonzero()) <= LEAST_VARYING * rows.numel()


def sample_scans(volume: Array | Tensor, count: int = SAMPLED_SCANS) -> list[Any]:
    """Scans spread evenly through those of the volume that are not blank, which stand for it in statistics."""

    def spread(indices: Sequence[int]) -> list[Any]:
        taken = min(count, len(indices))
        return [volume[indices[int((k + 0.5) * len(indices) / taken)]] for k in range(taken)]

    scans = spread(range(len(volume)))
    if len(volume) > 1 and any(map(_is_blank, scans)):
        return spread([index for index, scan in enumerate(volume) if not _is_blank(scan)]) or scans
    return scans


def as_float(scan: Array) -> Floats:
    """`valid_values` of an array."""
    return valid_values(shared(scan)).numpy()


def measurements(scan: Array) -> Floats:
    """`measured_values` of one array."""
    return measured_values(shared(scan[None]))[0].numpy()


@dataclass(frozen=True)
class Scale:
    """`low` maps to -1 and `high` to 1. For linear data they are values of its `logarithm`.

    The methods named `…_batch` do the work, on tensors (scans, rows, columns). The others take one scan as an array.
    """

    low: float
    high: float
    logarithm: Logarithm | None = None
    stated: bool = False  # the user or the format said whether the data is linear
    margin: float | None = None  # how clear a guess was; below 1 it is thin
    enlargement: tuple[float, float] = (1.0, 1.0)  # stored pixels for each of `to_unit`'s, down and across
    noise: float = 0.0  # the standard deviation of the speckle in tissue, after `to_unit`

    @property
    def linear(self) -> bool:
        return self.logarithm is not None

    @property
    def floor(self) -> float:
        """What is added to linear data before its log is taken."""
        return self.logarithm.floor if self.logarithm else 0.0

    @property
    def facts(self) -> dict[str, Any]:
        """What was decided, as plain values for records and reports."""
        return {
            "scale": "linear" if self.linear else "log",
            "scale_stated": self.stated,
            "scale_margin": self.margin,
            "enlargement": list(self.enlargement),
        }

    def unit_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The (rows, columns) that `to_unit` gives a scan of this shape."""
        rows, columns = (max(round(side / factor), 1) for side, factor in zip(shape, self.enlargement, strict=True))
        return rows, columns

    def to_unit_batch(self, scans: Measured) -> Tensor:
        """The scans as the network sees them. They are smaller than those stored if those were enlarged."""
        return self._reduce(self._normalise(scans))

    def restore_batch(self, unit: Tensor, originals: Measured) -> Tensor:
        """`unit` on the grey scale, in the dtype and at the size of the `originals`, whose fill stays as it was."""
        return originals.stored_like(self._in_input_units(unit, originals))

    def restore_error_batch(self, unit_error: Tensor, unit: Tensor, originals: Measured) -> Tensor:
        """The standard error of `restore_batch(unit, originals)`: 0 on fill, and NaN where an original is invalid."""
        error = resized(unit_error, originals.stored.shape[1:]).maximum(unit_error.amin(dim=(1, 2), keepdim=True))
        error *= (self.high - self.low) / 2
        if self.logarithm:  # an error in a log is a relative one
            error = error * (self._in_input_units(unit, originals) + self.floor).clamp_(min=self.logarithm.least)
        error = originals.filled(error.float(), 0)
        return error if originals.holes is None else error.masked_fill_(is_invalid(originals.stored), torch.nan)

    def to_unit(self, scan: Array) -> Floats:
        return self.to_unit_batch(_alone(scan))[0].numpy()

    def to_unit_full_size(self, scan: Array) -> Floats:
        return self._normalise(_alone(scan))[0].numpy()

    def restore(self, unit: Floats, original: Array) -> Array:
        return self.restore_batch(shared(unit[None]), _alone(original))[0].numpy().astype(original.dtype, copy=False)

    def restore_error(self, unit_error: Floats, unit: Floats, original: Array) -> Floats:
        return self.restore_error_batch(shared(unit_error[None]), shared(unit[None]), _alone(original))[0].numpy()

    def _normalise(self, scans: Measured) -> Tensor:
        """Float32 in about [-1, 1], with hot pixels and holes filled in."""
        values = scans.values()
        if scans.holes is not None:
            mirror_into_holes(values)
        unit = (self.logarithm.apply(values) if self.logarithm else values).sub_((self.low + self.high) / 2)
        unit = unit.mul_(2 / (self.high - self.low)).float()
        mend_hot_pixels(unit)
        return unit

    def _reduce(self, unit: Tensor) -> Tensor:
        return resized(unit, self.unit_shape(unit.shape[1:]))

    def _for_statistics(self, scans: Measured) -> Tensor:
        """As `to_unit_batch`, but only holes of a pixel or two are filled in: the others stay NaN."""
        unit, holes = self.to_unit_batch(scans), scans.holes
        if holes is None:
            return unit
        wide = holes & holes.roll(2, dims=1) & holes.roll(2, dims=2)
        return unit.masked_fill_(self._reduce(wide.float()) > 0.5, torch.nan)

    def _in_input_units(self, unit: Tensor, originals: Measured) -> Tensor:
        measured = originals.values()
        values = resized(unit, measured.shape[1:]).to(measured.dtype) * ((self.high - self.low) / 2)
        values += (self.low + self.high) / 2
        if self.logarithm:
            values = self.logarithm.undo(values, measured)
        # This also keeps integers from wrapping round, and blank scans blank.
        least, most = (limit[:, None, None] for limit in extremes(measured))
        return values.clamp_(min=least).clamp_(max=most)


def _alone(scan: Array) -> Measured:
    return Measured.of(shared(scan[None]))


def check_scale(scale: object) -> None:
    if not isinstance(scale, str) or scale not in SCALES:
        raise InputError(f"scale must be auto, log or linear, not {scale!r}")


def _sample_pixels(scans: list[Floats]) -> Floats:
    values = np.concatenate([scan.ravel()[:: (scan.size * len(scans) // SAMPLED_PIXELS) | 1] for scan in scans])
    return values[~np.isnan(values)]


def _window(values: Floats, percentiles: tuple[float, float]) -> tuple[float, float]:
    low, high = (float(value) for value in np.percentile(values, percentiles))
    if low == high:
        low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (low - max(1, abs(low)), low + max(1, abs(low)))


def fit_scale(
    volume: Array | Tensor,
    scale: str = "auto",
    *,
    percentiles: tuple[float, float] = (0.1, 99.9),
    device: torch.device = CPU,
) -> Scale:
    """The scale of (scans, rows, columns), from its measurements alone.

    Args:
        volume: any integer or float dtype.
        scale: "log" or "linear" where the user or the format says so, and "auto" to tell from the speckle.
        percentiles: those that map to -1 and 1, so that hot pixels do not.
        device: where the sampled scans are measured. The guesses are made on the host.

    Raises:
        InputError: if `scale` is "auto" and the data could as well be either.
    """
    check_scale(scale)
    measured = Measured.of(torch.stack([upload(scan, device) for scan in sample_scans(volume)]))
    scans = list(measured.values().cpu().numpy())
    values = _sample_pixels(scans)
    if not values.size:
        return Scale(-1.0, 1.0, stated=scale != "auto")
    logarithm, margin = None, None
    if scale != "log":
        segments = Segments.of(scans)
        linear, margin = guess_linear(segments, values) if scale == "auto" else (True, None)
        logarithm = fit_logarithm(segments, values) if linear else None
    low, high = _window(logarithm(values) if logarithm else values, percentiles)
    fitted = Scale(low, high, logarithm, scale != "auto", margin, find_enlargement(scans))
    return replace(fitted, noise=typical_noise(fitted._for_statistics(measured)))
