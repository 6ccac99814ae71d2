"""Grey scans that were saved with colour channels."""

from dataclasses import dataclass

import numpy as np

from oct_despeckle.arrays import Array
from oct_despeckle.files.volume import NotBScans


@dataclass(frozen=True)
class Channels:
    """How the grey was stored: copied into 1 or 3 channels, and perhaps with alpha after them."""

    copies: int
    alpha: Array | None

    def expand(self, grey: Array) -> Array:
        return np.stack([grey] * self.copies + ([] if self.alpha is None else [self.alpha]), axis=-1)


def to_grey(pixels: Array) -> tuple[Array, Channels]:
    """`pixels` has 2 to 4 channels last. A little colour passes, as JPEG and drawn markers leave some."""
    copies = 3 if pixels.shape[-1] >= 3 else 1
    channels = Channels(copies, pixels[..., -1].copy() if pixels.shape[-1] > copies else None)
    colour = pixels[..., ::4, ::4, :copies].astype(np.float32)
    if (np.ptp(colour, axis=-1) > 0.04 * np.abs(colour).max()).mean() > 0.1:
        raise NotBScans("a colour image, not a B-scan")
    return pixels[..., copies // 2].copy(), channels
