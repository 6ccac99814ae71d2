"""Grey levels as a device shows them, in 8 bits, so that pictures and DICOM can hold them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.files.volume import INVALID_ABOVE, SERIES, Volume

#: Heidelberg's files hold intensities from 0 to 1, and its viewer shows their fourth root.
FOURTH_ROOT = ("heidelberg_vol", "heidelberg_e2e")
#: Black and white, as percentiles: a few hot pixels must not set the window.
WINDOW = (0.1, 99.9)
#: Black in a log window, as a percentile. Below it lies only the long tail of the noise floor.
LOG_BLACK = 5
SAMPLED_PIXELS = 1_000_000


def _window(scans: Array, linear: bool) -> Callable[[Floats], Floats]:
    """From the scans' values to 0 for black and 1 for white."""
    sample = scans.flat[:: scans.size // SAMPLED_PIXELS | 1].astype(np.float64)
    sample = sample[np.abs(sample) < INVALID_ABOVE]
    if sample.size:  # fill values and bars lie at the extremes
        sample = sample[(sample > max(sample.min(), 0 if linear else -np.inf)) & (sample < sample.max())]
    if not sample.size:
        return np.zeros_like
    black, white = np.percentile(sample, (LOG_BLACK, WINDOW[1]) if linear else WINDOW)
    if linear:
        return lambda scan: np.log(scan / black) / np.log(white / black)
    return lambda scan: (scan - black) / (white - black)


def _as_grey_levels(volume: Volume) -> Volume:
    return replace(volume, rescale=(1.0, 0.0), colour=None, scale="log")


def displayed(volume: Volume, *, linear: bool) -> Volume:
    """One window serves the whole volume, and invalid pixels are black. Log data of 8 or 16 bits is shown as it is."""
    scans = volume.scans
    if not linear and scans.dtype.kind == "u" and scans.itemsize <= 2:
        return volume
    brightness = (lambda scan: scan**0.25) if volume.format in FOURTH_ROOT else _window(scans, linear)
    frames = volume.frames
    shown = np.empty(frames.shape, np.uint8)
    with np.errstate(all="ignore"):
        for index in np.ndindex(frames.shape[:2]):
            scan = frames[index].astype(np.float64)
            levels = np.nan_to_num(np.where(scan < INVALID_ABOVE, brightness(scan), 0))
            shown[index] = np.rint(255 * levels.clip(0, 1))
    if volume.format == SERIES:
        volume = replace(volume, header=[_as_grey_levels(file) for file in volume.header])
    return _as_grey_levels(volume).with_frames(shown)
