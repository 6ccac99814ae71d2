"""To the network's [-1, 1] and back to the input's own grey scale. One scale serves a whole volume."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.intensity.noise import local_noise, volume_noise

SCALES = ("auto", "log", "linear")
SAMPLED_SCANS = 5
SAMPLED_PIXELS = 200_000
#: Floats this large mark invalid pixels, as in Heidelberg's files.
INVALID_ABOVE = 1e37


def sample_scans(volume: Array, count: int = SAMPLED_SCANS) -> list[Array]:
    """Scans spread evenly through the volume, which stand for it in statistics."""
    count = min(count, len(volume))
    return [volume[int((k + 0.5) * len(volume) / count)] for k in range(count)]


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


def _fill_invalid(values: Floats) -> Floats:
    """Mirror valid pixels into the holes. Copying the nearest one would draw streaks that pass for structure."""
    invalid = np.isnan(values)
    if invalid.all():
        return np.zeros_like(values)
    nearest = distance_transform_edt(invalid, return_distances=False, return_indices=True)[:, invalid]
    beyond = np.clip(2 * nearest - np.nonzero(invalid), 0, np.array(values.shape)[:, None] - 1)
    mirrored = values[tuple(beyond)]
    values[invalid] = np.where(np.isnan(mirrored), values[tuple(nearest)], mirrored)
    return values


def _mend_hot_pixels(unit: Floats) -> None:
    """A lone pixel far outside the range is the sensor's doing, since the beam spreads any reflector over several."""
    if unit.min() > -1.5 and unit.max() < 1.5:
        return
    rows, columns = np.nonzero(np.abs(unit) >= 1.5)
    down, across = np.array([[-1, -1, -1, 0, 0, 1, 1, 1], [-1, 0, 1, -1, 1, -1, 0, 1]])[..., None]
    around = np.pad(unit, 1, mode="reflect")[rows + 1 + down, columns + 1 + across]
    lone = np.abs(unit[rows, columns]) > np.maximum(np.abs(around).max(axis=0), 1) + 1
    unit[rows[lone], columns[lone]] = np.median(around[:, lone], axis=0)


@dataclass(frozen=True)
class Scale:
    """`low` maps to -1 and `high` to 1. With a `floor` above 0, they are logs of the intensity plus that floor."""

    low: float
    high: float
    floor: float = 0.0
    stated: bool = False  # the user or the format said whether the data is linear
    margin: float | None = None  # how clear a guess was; below 1 it is thin
    enlargement: tuple[float, float] = (1.0, 1.0)  # stored pixels for each of `to_unit`'s, down and across
    noise: float = 0.0  # the standard deviation of the speckle in tissue, after `to_unit`

    @property
    def linear(self) -> bool:
        return self.floor > 0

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
        return self.to_unit_full_size(scan)

    def to_unit_full_size(self, scan: Array) -> Floats:
        """Float32 in about [-1, 1], with invalid and hot pixels filled in."""
        values = as_float(scan)
        if scan.dtype.kind == "f" and np.isnan(values).any():
            values = _fill_invalid(values)
        if self.floor:
            values = np.log(np.maximum(values, 0) + self.floor)
        values -= (self.low + self.high) / 2
        values *= 2 / (self.high - self.low)
        unit = values.astype(np.float32, copy=False)
        _mend_hot_pixels(unit)
        return unit

    def restore(self, unit: Floats, original: Array) -> Array:
        """`unit` on the grey scale and in the dtype of `original`, whose invalid pixels stay as they were."""
        precise = unit.astype(np.result_type(original.dtype.newbyteorder("="), np.float32), copy=False)
        values = precise * ((self.high - self.low) / 2) + (self.low + self.high) / 2
        if self.floor:
            # The mean of a log is below the log of the mean, by 2.5 dB for raw speckle.
            values = np.exp(values)
            ratio = np.minimum((as_float(original) + self.floor) / values, 20)
            values = values * np.nanmean(ratio) - self.floor if np.isfinite(ratio).any() else values
        invalid = invalid_pixels(original)
        valid = original if invalid is None else original[~invalid]
        if valid.size:  # this also keeps integers from wrapping round, and blank scans blank
            np.clip(values, valid.min(), valid.max(), out=values)
        restored = (values if original.dtype.kind == "f" else np.rint(values)).astype(original.dtype)
        if invalid is not None:
            restored[invalid] = original[invalid]
        return restored

    def restore_error(self, unit_error: Floats, unit: Floats, original: Array) -> Floats:
        """The standard error of `restore(unit, original)`, in the units and shape of `original`."""
        error = unit_error * ((self.high - self.low) / 2)
        if self.linear:
            error = error * (as_float(self.restore(unit, as_float(original))) + self.floor)
        return np.where(np.isnan(as_float(original)), np.nan, error).astype(np.float32)


def _spread(sigma: Floats) -> float:
    """How many times noisier the noisiest blocks are than the quietest."""
    quiet, noisy = np.percentile(sigma, [10, 97]) if sigma.size else (1.0, 1.0)
    return float(noisy / quiet) if quiet > 0 else 1.0


def _linear_floor(scan: Floats, values: Floats) -> float:
    """What to add before taking logs if the scan is linear intensity or amplitude, and otherwise 0.

    A linear scan has highlights far above its ordinary tissue, and noise that grows with the signal, which the log
    evens out. A log scan with its background clipped to black has only the second.
    """
    least, median, top = np.percentile(values, [0.1, 50, 99.9])
    if least < 0 or top <= 8 * median:
        return 0.0
    sigma, level = local_noise(scan)
    if not sigma.size or top < 4.5 * np.median(level[level >= np.percentile(level, 99) / 4]) or top <= 0:
        return 0.0
    # Where a device has subtracted the noise floor, the log needs one put back.
    typical = float(np.median(values[values > 0]))
    floor = typical * (4 if (values < typical / 1000).mean() > 0.02 else 0.01)
    evened = _spread(local_noise(np.log(np.maximum(scan, 0) + floor))[0])
    return floor if _spread(sigma) > 3 and evened < _spread(sigma) ** 0.6 else 0.0


def check_scale(scale: object) -> None:
    if not isinstance(scale, str) or scale not in SCALES:
        raise InputError(f"scale must be auto, log or linear, not {scale!r}")


def fit_scale(volume: Array, scale: str = "auto", *, percentiles: tuple[float, float] = (0.1, 99.9)) -> Scale:
    """The scale of (scans, rows, columns). Percentiles keep hot pixels from setting it."""
    check_scale(scale)
    scans = [as_float(scan) for scan in sample_scans(volume)]
    values = np.concatenate([scan.ravel()[:: (scan.size * len(scans) // SAMPLED_PIXELS) | 1] for scan in scans])
    values = values[~np.isnan(values)]
    if not values.size:
        return Scale(-1.0, 1.0)
    liveliest = max(scans, key=lambda scan: float(np.nan_to_num(scan[::8, ::8]).std(dtype=np.float64)))
    floor = 0.0 if scale == "log" else _linear_floor(liveliest, values)
    if scale == "linear" and not floor and values.max() > 0:
        floor = 0.01 * float(np.median(values[values > 0]))
    if floor:
        values = np.log(np.maximum(values, 0) + floor)
    low, high = (float(value) for value in np.percentile(values, percentiles))
    if low == high:
        low, high = float(values.min()), float(values.max())
    if low == high:
        low, high = low - max(1, abs(low)), low + max(1, abs(low))
    fitted = Scale(low, high, floor, stated=scale != "auto")
    return replace(fitted, noise=volume_noise([fitted.to_unit(scan) for scan in scans]))
