"""Padding by reflection, below and to the right, which the inferer crops off again."""

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.diffusion.needs import Needs


def padded_shape(shape: tuple[int, ...], minimum: int, needs: Needs) -> tuple[int, ...]:
    """At least `minimum` a side, rounded up to the network's stride. Larger scans keep their size.

    A network that sees only its surroundings gets no more padding than it has use for.
    """
    reach = minimum if needs.reach is None else needs.reach
    return tuple(-(-max(side, min(minimum, side + reach)) // needs.stride) * needs.stride for side in shape)


def reflect_into_margins(images: Floats, rows: int, columns: int) -> None:
    """Fill (channels, height, width) beyond its first `rows` and `columns`, in place."""
    down = np.pad(np.arange(rows), (0, images.shape[1] - rows), mode="reflect")
    across = np.pad(np.arange(columns), (0, images.shape[2] - columns), mode="reflect")
    images[:, :rows, columns:] = images[:, :rows, across[columns:]]
    images[:, rows:] = images[:, down[rows:]]
