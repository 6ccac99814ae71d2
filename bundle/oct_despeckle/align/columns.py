"""Moving scans by whole pixels. Whatever comes in from outside is a reflection."""

import torch
from torch import Tensor

from oct_despeckle.batches import empty_floats, reflected, transposed
from oct_despeckle.workers import Crew


def slid_columns(jumps: Tensor, columns: int) -> Tensor:
    """(scans, columns): which columns to read for scans that move `jumps` columns to the left."""
    return reflected(torch.arange(columns, device=jumps.device) + jumps[:, None], columns)


def slid(scans: Tensor, jumps: Tensor) -> Tensor:
    """Each of (scans, rows, columns), moved its jump to the left."""
    return scans.gather(2, slid_columns(jumps, scans.shape[2])[:, None].expand_as(scans))


class Columns:
    """Scans stored column by column, each mirrored `margin` rows further at both ends.

    A column at any depth is then one stretch of memory, and copying that is far quicker than picking out its pixels.
    """

    def __init__(self, scans: Tensor, margin: int, crew: Crew) -> None:
        count, self.rows, self.columns = scans.shape
        self.margin, self.length = margin, self.rows + 2 * margin
        rows = reflected(torch.arange(-margin, self.rows + margin, device=scans.device), self.rows)
        store = empty_floats((count, self.columns, self.length), scans.device)
        crew.each(
            lambda part: store[part].copy_(transposed(scans[part].index_select(1, rows))), count, scans[0].numel()
        )
        self._stretches = store.view(-1).unfold(0, self.rows, 1)

    def starts(self, scans: Tensor, shifts: Tensor, jumps: Tensor | None = None) -> Tensor:
        """What `read` needs for the `scans`, slid by their `jumps`, and then each column raised by its shift."""
        columns = (
            torch.arange(self.columns, device=scans.device) if jumps is None else slid_columns(jumps, self.columns)
        )
        return (scans[:, None] * self.columns + columns) * self.length + (shifts + self.margin)

    def read(self, starts: Tensor) -> Tensor:
        """(scans, rows, columns)"""
        return transposed(self._stretches.index_select(0, starts.flatten()).view(*starts.shape, self.rows))
