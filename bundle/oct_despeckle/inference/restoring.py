"""A batch's results on the input's grey scale, and their way into the output."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from oct_despeckle.batches import CPU, Download
from oct_despeckle.errors import InputError
from oct_despeckle.intensity.measured import Measured
from oct_despeckle.intensity.scale import Scale

#: The variance of what rounding to whole numbers adds.
ROUNDING_VARIANCE = 1 / 12


def restore(maps: Tensor, originals: Measured, scale: Scale) -> list[Tensor]:
    """The scans, and their errors if `maps`, (batch, channels, rows, columns), has a second channel."""
    clean, *errors = maps.unbind(dim=1)
    errors = [scale.restore_error_batch(error, clean, originals) for error in errors]
    if not originals.stored.is_floating_point():
        errors = [error.square_().add_(ROUNDING_VARIANCE).sqrt_() for error in errors]
    return [scale.restore_batch(clean, originals), *errors]


@dataclass
class Outputs:
    """The scans from `first` on, and perhaps their errors, as arrays or as tensors."""

    scans: Any
    error: Any
    first: int
    trust: float = 0.0  # summed over the scans and their neighbours

    def send(self, maps: Tensor, restored: list[Tensor], trust: Tensor) -> Download:
        """Starts a batch on its way. What the host must know goes with it, so that nothing waits for that alone."""
        is_finite = maps.abs().amax(dim=(1, 2, 3)).isfinite()
        device = self.scans.device if isinstance(self.scans, Tensor) else CPU
        return Download([is_finite, trust, *restored], [CPU, CPU, *[device] * len(restored)])

    def receive(self, indices: range, download: Download) -> None:
        is_finite, trust, *restored = download.wait()
        if not is_finite.all():
            scan = indices[int(np.argmin(is_finite.numpy()))] + 1
            raise InputError(f"scan {scan} has values too far outside the volume's range to despeckle")
        self.trust += float(trust.sum())
        place = slice(indices.start - self.first, indices.stop - self.first)
        for output, values in zip((self.scans, self.error), restored, strict=False):
            output[place] = values if isinstance(output, Tensor) else values.numpy()
