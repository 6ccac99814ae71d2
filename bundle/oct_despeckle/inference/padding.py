"""Padding by reflection, below and to the right, which the inferer crops off again."""

import torch
from torch import Tensor

from oct_despeckle.arrays import Floats
from oct_despeckle.batches import reflected
from oct_despeckle.diffusion.needs import Needs


def padded_shape(shape: tuple[int, ...], minimum: int, needs: Needs) -> tuple[int, ...]:
    """At least `minimum` a side, rounded up to the network's stride. Larger scans keep their size.

    A network that sees only its surroundings gets no more padding than it has use for.
    """
    reach = minimum if needs.reach is None else needs.reach
    return tuple(-(-max(side, min(minimum, side + reach)) // needs.stride) * needs.stride for side in shape)


def reflect_into_margins(images: Tensor | Floats, rows: int, columns: int) -> None:
    """Fill (channels, height, width) beyond its first `rows` and `columns`, in place."""
    whole = images if isinstance(images, Tensor) else torch.from_numpy(images)
    for view, side in ((whole[:, :rows].mT, columns), (whole, rows)):
        if view.shape[1] > side:
            view[:, side:] = view[:, reflected(torch.arange(side, view.shape[1], device=view.device), side)]
