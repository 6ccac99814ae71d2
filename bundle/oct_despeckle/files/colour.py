"""Grey scans that were saved with colour channels, perhaps with coloured lines or a colour picture among them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, grey_opening

from oct_despeckle.arrays import Array
from oct_despeckle.files.volume import NotBScans

#: How far a pixel's channels lie apart, as a share of white: JPEG leaves grey below the first figure, and the halo
#: that it puts round a drawn line below the second.
TINTED, DRAWN = 0.04, 0.12
#: A scan is at least this much of what a picture shows, even with a photograph beside it.
LEAST_GREY = 0.15
#: In pixels. Anything thicker is a picture of its own.
THICKEST_LINE = 8


def _chroma(pixels: Array) -> Array:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)


@dataclass(frozen=True)
class Channels:
    """How the grey was stored: copied into 1 or 3 channels, and perhaps with alpha after them.

    `tinted` has the three channels if they differ anywhere, and `drawn` says where they show something other than
    the scan.
    """

    copies: int
    alpha: Array | None
    tinted: Array | None = None
    drawn: Array | None = None

    def fits(self, grey: Array) -> bool:
        """Whether these channels can belong to that array, which a user may have cropped or converted."""
        planes = (self.alpha, None if self.tinted is None else self.tinted[..., 0])
        return all(plane is None or (plane.size, plane.dtype) == (grey.size, grey.dtype) for plane in planes)

    def expand(self, grey: Array) -> Array:
        """What was drawn stays as it was, and other pixels keep their tint."""
        pixels = np.stack([grey] * self.copies, axis=-1)
        if self.tinted is not None and self.drawn is not None:
            tinted = self.tinted.reshape(pixels.shape)
            shifted = pixels + (tinted.astype(np.float64) - tinted[..., 1:2])
            if grey.dtype.kind != "f":
                shifted = shifted.clip(np.iinfo(grey.dtype).min, np.iinfo(grey.dtype).max)
            pixels = np.where(self.drawn.reshape(*grey.shape, 1), tinted, shifted.astype(grey.dtype))
        return pixels if self.alpha is None else np.concatenate([pixels, self.alpha.reshape(*grey.shape, 1)], axis=-1)


def _is_photograph(colour: Array, white: float) -> bool:
    """Black and white are margins and captions, and have no say."""
    colour = colour[..., ::3, ::3, :]
    shows_something = (colour.max(axis=-1) > 0.08 * white) & (colour.min(axis=-1) < 0.97 * white)
    return bool((_chroma(colour)[shows_something] <= TINTED * white).sum() < LEAST_GREY * shows_something.sum())


def _fill_lines(grey: Array, drawn: Array) -> None:
    """The nearest tissue stands in for a line, which the network would otherwise spread into its surroundings."""
    for index in np.ndindex(grey.shape[:-2]):
        lines = drawn[index] & ~grey_opening(drawn[index], size=(THICKEST_LINE + 1,) * 2)
        if lines.any() and not drawn[index].all():
            nearest = distance_transform_edt(drawn[index], return_distances=False, return_indices=True)
            grey[index][lines] = grey[index][tuple(nearest[:, lines])]


def to_grey(pixels: Array) -> tuple[Array, Channels]:
    """`pixels` has 2 to 4 channels last."""
    copies = 3 if pixels.shape[-1] >= 3 else 1
    alpha = pixels[..., -1].copy() if pixels.shape[-1] > copies else None
    grey, colour = pixels[..., copies // 2].copy(), pixels[..., :copies]
    if copies == 1 or not (chroma := _chroma(colour)).any():
        return grey, Channels(copies, alpha)
    white = float(colour.max())
    if _is_photograph(colour, white):
        raise NotBScans("a colour image, not a B-scan")
    drawn = chroma > DRAWN * white
    _fill_lines(grey, drawn)
    return grey, Channels(copies, alpha, colour, drawn)
