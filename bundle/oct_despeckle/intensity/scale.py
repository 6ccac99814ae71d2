"""To the network's [-1, 1] and back to the input's own grey scale and size. One scale serves a whole volume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.intensity.enlargement import find_enlargement, resample
from oct_despeckle.intensity.fill import blank_out_fill, mend_hot_pixels, mirror_into_holes
from oct_despeckle.intensity.linear import Logarithm, Segments, fit_logarithm, guess_linear
from oct_despeckle.intensity.noise import volume_noise

SCALES = ("auto", "log", "linear")
SAMPLED_SCANS = 5
SAMPLED_PIXELS = 200_000
#: Floats this large mark invalid pixels, as in Heidelberg's files.
INVALID_ABOVE = 1e37
#: In a blank scan, fewer pixels than this differ from the next. That leaves room for a caption.
LEAST_VARYING = 0.01


def _is_blank(scan: Array) -> bool:
    rows = as_float(scan[:: max(len(scan) // 32, 1)])
    return bool(np.count_nonzero(np.abs(np.diff(rows)) > 0) <= LEAST_VARYING * rows.size)


def sample_scans(volume: Array, count: int = SAMPLED_SCANS) -> list[Array]:
    """Scans spread evenly through those of the volume that are not blank, which stand for it in statistics."""

    def spread(indices: Sequence[int]) -> list[Array]:
        taken = min(count, len(indices))
        return [volume[indices[int((k + 0.5) * len(indices) / taken)]] for k in range(taken)]

    scans = spread(range(len(volume)))
    if any(map(_is_blank, scans)):
        return spread([index for index, scan in enumerate(volume) if not _is_blank(scan)]) or scans
    return scans


def invalid_pixels(scan: Array) -> Array | None:
    """Where the scan holds no measurement, or None if it does everywhere."""
    if scan.dtype.kind != "f":
        return None
    invalid = ~(np.abs(scan) <= min(INVALID_ABOVE, float(np.finfo(scan.dtype).max)))
    return invalid if invalid.any() else None


def as_float(scan: Array) -> Floats:
    """A copy that loses no precision, with NaN for invalid pixels."""
    values = scan.astype(np.result_type(scan.dtype.newbyteorder("="), np.float32), order="C")
    if (invalid := invalid_pixels(scan)) is not None:
        values[invalid] = np.nan
    return values


def measurements(scan: Array) -> Floats:
    """As `as_float`, with NaN for fill values, bars and borders too."""
    values = as_float(scan)
    blank_out_fill(values)
    return values


@dataclass(frozen=True)
class Scale:
    """`low` maps to -1 and `high` to 1. For linear data they are values of its `logarithm`."""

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

    def to_unit(self, scan: Array) -> Floats:
        """The scan as the network sees it. It is smaller than `scan` if that was enlarged."""
        return self._reduce(self.to_unit_full_size(scan))

    def to_unit_full_size(self, scan: Array) -> Floats:
        """Float32 in about [-1, 1], with hot pixels and those that hold no measurement filled in."""
        return self._normalise(measurements(scan))

    def restore(self, unit: Floats, original: Array) -> Array:
        """`unit` on the grey scale, in the dtype and at the size of `original`, whose fill stays as it was."""
        measured = measurements(original)
        values = self._in_input_units(unit, measured)
        restored = (values if original.dtype.kind == "f" else np.rint(values)).astype(original.dtype)
        np.copyto(restored, original, where=np.isnan(measured))
        return restored

    def restore_error(self, unit_error: Floats, unit: Floats, original: Array) -> Floats:
        """The standard error of `restore(unit, original)`: 0 on fill, and NaN where the original is invalid."""
        measured = measurements(original)
        error = np.maximum(resample(unit_error, original.shape), unit_error.min()) * ((self.high - self.low) / 2)
        if self.logarithm:  # an error in a log is a relative one
            error = error * np.maximum(self._in_input_units(unit, measured) + self.floor, self.logarithm.least)
        error[np.isnan(measured)] = 0
        if (invalid := invalid_pixels(original)) is not None:
            error[invalid] = np.nan
        return error.astype(np.float32, copy=False)

    def _normalise(self, values: Floats) -> Floats:
        mirror_into_holes(values)
        unit = (self.logarithm(values) if self.logarithm else values) - (self.low + self.high) / 2
        unit *= 2 / (self.high - self.low)
        unit = unit.astype(np.float32, copy=False)
        mend_hot_pixels(unit)
        return unit

    def _reduce(self, unit: Floats) -> Floats:
        return resample(unit, self.unit_shape(unit.shape))

    def _for_statistics(self, measured: Floats) -> Floats:
        """As `to_unit`, but only holes of a pixel or two are filled in: the others stay NaN."""
        holes = np.isnan(measured)
        unit = self._reduce(self._normalise(measured.copy()))
        if holes.any():
            wide = holes & np.roll(holes, 2, axis=0) & np.roll(holes, 2, axis=1)
            unit[self._reduce(wide.astype(np.float32)) > 0.5] = np.nan
        return unit

    def _in_input_units(self, unit: Floats, measured: Floats) -> Floats:
        if np.isnan(least := np.fmin.reduce(measured, axis=None)):
            return np.zeros_like(measured)
        values = resample(unit, measured.shape).astype(measured.dtype, copy=False) * ((self.high - self.low) / 2)
        values += (self.low + self.high) / 2
        if self.logarithm:
            values = self.logarithm.undo(values, measured)
        # This also keeps integers from wrapping round, and blank scans blank.
        return np.clip(values, least, np.fmax.reduce(measured, axis=None), out=values)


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


def fit_scale(volume: Array, scale: str = "auto", *, percentiles: tuple[float, float] = (0.1, 99.9)) -> Scale:
    """The scale of (scans, rows, columns), from its measurements alone.

    Args:
        volume: any integer or float dtype.
        scale: "log" or "linear" where the user or the format says so, and "auto" to tell from the speckle.
        percentiles: those that map to -1 and 1, so that hot pixels do not.

    Raises:
        InputError: if `scale` is "auto" and the data could as well be either.
    """
    check_scale(scale)
    scans = [measurements(scan) for scan in sample_scans(volume)]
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
    return replace(fitted, noise=volume_noise([fitted._for_statistics(scan) for scan in scans]))
