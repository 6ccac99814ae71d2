"""Stand-ins for the pixels of (scans, rows, columns) that a network must not see: holes and hot pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oct_despeckle.batches import has_nan, median, reflected

#: Further than any scan is wide.
NO_WAY = 2**30
#: Speckle seldom reaches this far beyond a range of [-1, 1].
HOT = 1.5


def _ways_out(holes: Tensor) -> tuple[Tensor, Tensor]:
    """The holes' flat indices, and how many columns to the right each row's nearest valid pixel lies, or `NO_WAY`."""
    width, places = holes.shape[-1], holes.flatten().nonzero()[:, 0]
    columns = places % width
    is_first = F.pad(places.diff() != 1, (1, 0), value=True) | (columns == 0)
    run, first, last = is_first.cumsum(0) - 1, columns[is_first], columns[is_first.roll(-1)]
    left = columns - (first - 1).masked_fill_(first == 0, -NO_WAY)[run]
    right = (last + 1).masked_fill_(last == width - 1, NO_WAY + width)[run] - columns
    return places, torch.where(left < right, -left, right).clamp_(-NO_WAY, NO_WAY)


def _mirror_once(values: Tensor, holes: Tensor) -> None:
    """Across or down, whichever way out is shorter. A hole with neither stays."""
    (rows, columns), flat = values.shape[1:], values.view(-1)
    places, across = _ways_out(holes)
    turned, ways = _ways_out(holes.mT)
    row, column = places // columns % rows, places % columns
    down = torch.empty_like(flat, dtype=torch.int32).index_copy_(0, turned, ways.int())
    down = down[places + (column - row) * (rows - 1) + row * (rows - columns)]  # the same pixels, once turned
    is_down = down.abs() < across.abs()
    down, across = down * is_down, across * (~is_down & (across.abs() < NO_WAY))
    beyond = ((row + 2 * down).clamp_(0, rows - 1) - row) * columns + (column + 2 * across).clamp_(0, columns - 1)
    mirrored = flat[places - column + beyond]
    flat[places] = torch.where(mirrored.isnan(), flat[places + down * columns + across], mirrored)


def mirror_into_holes(values: Tensor) -> None:
    """Replace NaN with mirrored valid pixels. Copying the nearest one would draw streaks that pass for structure."""
    while has_nan(values):  # a frame's corners take a second round
        is_empty = values.nan_to_num(torch.inf).amin(dim=(1, 2)).isinf()
        if is_empty.any():
            values[is_empty] = 0
        else:
            _mirror_once(values, values.isnan())


def mend_hot_pixels(unit: Tensor) -> None:
    """A lone pixel far outside the range is the sensor's doing, since the beam spreads any reflector over several."""
    size = unit.abs()
    if size.amax() < HOT:
        return
    scan, row, column = (size >= HOT).nonzero(as_tuple=True)
    ring = torch.arange(5, 13, device=unit.device) % 9  # a square of 3 x 3 without its middle
    rows = reflected(row[:, None] + ring // 3 - 1, unit.shape[1])
    around = unit[scan[:, None], rows, reflected(column[:, None] + ring % 3 - 1, unit.shape[2])]
    own = unit[scan, row, column]
    unit[scan, row, column] = torch.where(own.abs() > around.abs().amax(dim=1).clamp(min=1) + 1, median(around), own)
