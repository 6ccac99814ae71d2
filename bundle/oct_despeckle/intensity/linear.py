"""Linear intensity or amplitude: how to tell it from a display's grey levels, and the way to its log and back."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from oct_despeckle.arrays import Floats
from oct_despeckle.batches import extremes, shared
from oct_despeckle.errors import InputError

#: A piece of a row this long holds several speckle grains, and mostly stays within one layer.
SEGMENT = 16
MOST_SEGMENTS = 6000
FEWEST_SEGMENTS = 100
#: Segments from darkest to brightest: these shares are empty space, and these the brightest layers less any glints.
DIM, BRIGHT = (0.02, 0.2), (0.96, 0.995)
#: `linearity` is below 12 for log and fourth-root displays, about 22 for amplitude and about 40 for intensity.
LINEAR_ABOVE = 14.0
#: Linear data hardly fits into 256 levels, and its bright tissue varies by more than `LEAST_CONTRAST` of its level.
LINEAR_ABOVE_IF_UNLIKELY = 20.0
LEAST_CONTRAST = 0.06
#: This far from the boundary, a guess has a margin of 1.
CLEAR_DISTANCE = 2.5
LEAST_MARGIN = 0.3
#: A floor that is a little too high only calms empty space. One that is too low makes its dark spikes deeper.
FLOOR_HEADROOM = 1.2
#: The gain that keeps the mean is fitted at levels this far apart, in natural logs.
GAIN_STEP = 1.5
#: So many of those levels span more than any detector does, by dozens of orders of magnitude.
GAIN_LEVELS = 64
#: Speckle never reaches this multiple of its geometric mean, so what does is a hot pixel.
BRIGHTEST_SPECKLE = 30


@dataclass(frozen=True)
class Segments:
    """Short pieces of rows that vary, from darkest to brightest."""

    level: Floats  # the mean
    deviations: Floats  # (segments, pixels), from that mean
    noise: Floats  # the mean absolute deviation
    black: Floats  # the share of the pixels at the least value of all, where a device clips

    @classmethod
    def of(cls, scans: list[Floats]) -> Self:
        rows, columns = scans[0].shape
        step = rows * (columns // SEGMENT) * len(scans) // MOST_SEGMENTS + 1
        pieces = [scan[::step, : columns // SEGMENT * SEGMENT].reshape(-1, SEGMENT) for scan in scans]
        pixels = np.concatenate(pieces, dtype=np.float64)
        pixels = pixels[(pixels != pixels[:, :1]).any(axis=1) & ~np.isnan(pixels.sum(axis=1))]
        pixels = pixels[np.argsort(pixels.mean(axis=1))]
        level = pixels.mean(axis=1)
        deviations = pixels - level[:, None]
        return cls(level, deviations, np.abs(deviations).mean(axis=1), (pixels == pixels.min(initial=np.inf)).mean(1))

    def unclipped(self) -> Self:
        """Clipping quietens dark segments, just as a linear scale would."""
        kept = self.black <= 2 / SEGMENT
        return type(self)(self.level[kept], self.deviations[kept], self.noise[kept], self.black[kept])

    def typical(self, shares: tuple[float, float]) -> tuple[float, float]:
        """The level and the noise between two shares of the way from the darkest segment to the brightest."""
        part = slice(*(int(share * len(self.level)) for share in shares))
        return float(np.median(self.level[part])), float(np.median(self.noise[part]))


def linearity(segments: Segments) -> float:
    """How linear the speckle is. Linear speckle grows with the signal, has bright spikes, and has a high contrast.

    This is the growth of the noise from empty space to bright tissue in dB, plus terms for its skewness and contrast
    there, with weights fitted over simulated devices. Some devices only quieten empty space, so the growth must show
    within tissue too.
    """
    (dim, dim_noise), (bright, bright_noise) = segments.typical(DIM), segments.typical(BRIGHT)
    brightest = slice(len(segments.level) * 19 // 20, None)
    speckle = segments.deviations[brightest] / segments.noise[brightest, None]
    skewness = np.mean(speckle**3) / np.mean(speckle**2) ** 1.5
    contrast = bright_noise / max(bright - dim, 2 * bright_noise)
    evidence = 10 * np.log10(bright_noise / dim_noise) + 14 * skewness + 8 * np.log10(contrast / 0.1)
    faint = segments.noise[slice(*np.searchsorted(segments.level, dim + np.array([0.1, 0.25]) * (bright - dim)))]
    return float(min(evidence, 50 * np.log10(bright_noise / np.median(faint))) if len(faint) >= 10 else evidence)


def guess_linear(segments: Segments, values: Floats) -> tuple[bool, float | None]:
    """Whether the data is linear, and the margin. With too little speckle to tell, it is taken as it is."""
    segments = segments.unclipped()
    if len(segments.level) < FEWEST_SEGMENTS:
        return False, None
    in_8_bits = values.min() >= 0 and values.max() <= 255 and np.array_equal(values, np.rint(values))
    (dim, _), (bright, bright_noise) = segments.typical(DIM), segments.typical(BRIGHT)
    unlikely = in_8_bits or bright_noise < LEAST_CONTRAST * (bright - dim)
    distance = linearity(segments) - (LINEAR_ABOVE_IF_UNLIKELY if unlikely else LINEAR_ABOVE)
    if abs(distance) < LEAST_MARGIN * CLEAR_DISTANCE:
        raise InputError("cannot tell whether the values are linear or log-scaled; say which with --scale or scale=")
    return distance > 0, round(abs(distance) / CLEAR_DISTANCE, 2)


@dataclass(frozen=True)
class Logarithm:
    """log(max(x + floor, least)), which makes linear speckle equally strong at every level."""

    floor: float
    least: float

    def __call__(self, values: Floats) -> Floats:
        return self.apply(shared(values)).numpy()

    def apply(self, values: Tensor) -> Tensor:
        return (values + self.floor).clamp(min=self.least).log_()

    def undo(self, logs: Tensor, measured: Tensor) -> Tensor:
        """Despeckled `logs` as linear values that have the mean of each scan `measured`, at each level of brightness.

        The mean of a log is below the log of the mean: by 2.5 dB for raw speckle, and less where it is weaker.
        """
        values, nan_in_holes = logs.exp(), 0 * measured
        position = (logs - logs.amin(dim=(1, 2), keepdim=True)).div_(GAIN_STEP).nan_to_num_().clamp_(0, GAIN_LEVELS - 2)
        level, above = position.long(), position.frac()
        wanted = _totals((measured + self.floor).clamp_(min=0).minimum(BRIGHTEST_SPECKLE * values), level, above)
        found = _totals(values + nan_in_holes, level, above)
        gain = torch.where(found > 0, wanted / found, 1).to(values.dtype)
        lower, upper = (gains.gather(1, level.flatten(1)).view_as(level) for gains in (gain, gain.roll(-1, 1)))
        # What would rise above the brightest measurement is shared out among the rest.
        values = values.mul_(lower.lerp_(upper, above)).minimum(extremes(measured)[1][:, None, None] + self.floor)
        total = (values + nan_in_holes).nan_to_num_().double().sum(dim=(1, 2))
        share = (wanted.sum(dim=1) / total.masked_fill(total == 0, 1)).to(values.dtype)
        return values.mul_(share[:, None, None]).sub_(self.floor)


def _totals(amounts: Tensor, level: Tensor, above: Tensor) -> Tensor:
    """(scans, levels): each pixel's amount, shared between the levels on either side of its own. NaN is none."""
    amounts = amounts.nan_to_num().double()
    # Each column has its own totals, or a GPU's threads would all queue for the same few.
    shape = (len(amounts), GAIN_LEVELS, amounts.shape[2])
    whole, upper = (amounts.new_zeros(shape).scatter_add_(1, level, part).sum(2) for part in (amounts, amounts * above))
    return whole - upper + upper.roll(1, 1)


def fit_logarithm(segments: Segments, values: Floats) -> Logarithm | None:
    """The log with the noise floor put back, if a device has subtracted it, or None for constant data."""
    darkest, brightest = (float(value) for value in np.percentile(values, [0.1, 100]))
    if darkest == brightest:
        return None
    if len(segments.level) < FEWEST_SEGMENTS:
        least = 1e-4 * (brightest - darkest)
        return Logarithm(least - min(darkest, 0), least)
    dim, even = segments.typical(DIM)[0], _even_level(segments, clipped=darkest == 0)
    # Leave the zero where it is if it is about right, since `even` is only an estimate.
    floor = 0.0 if even / 1.5 < dim < 3 * even else FLOOR_HEADROOM * even - dim
    if darkest < 0:
        floor = max(floor, FLOOR_HEADROOM * (dim - darkest) - dim)
    least = 0.01 * (dim + floor)
    return Logarithm(max(floor, -darkest) + least, least)


def _even_level(segments: Segments, *, clipped: bool) -> float:
    """The level at which speckle with the tissue's contrast would be as strong as the noise in empty space."""
    (dim, dim_noise), (bright, bright_noise) = segments.typical(DIM), segments.typical(BRIGHT)
    tissue = slice(*np.searchsorted(segments.level, dim + np.array([0.1, 0.6]) * (bright - dim)))
    slopes = (segments.noise[tissue] - dim_noise) / (segments.level[tissue] - dim)
    contrast = max(
        float(np.median(slopes)) if len(slopes) else 0, (bright_noise - dim_noise) / (bright - dim + 1e-300), 0.02
    )
    # Where negative values were cut off, the zeros mark empty space better than the darkest segments do.
    if clipped and (segments.black > 0).mean() > 0.03:
        dim_noise = float(np.quantile(segments.noise[segments.black > 0], 0.75))
    return dim_noise / contrast
