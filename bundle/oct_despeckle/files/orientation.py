"""The orientation tag of TIFF and Exif, which says how stored pixels are turned to stand upright."""

from oct_despeckle.arrays import Array

TAG = 274
#: For each value: whether rows and columns are swapped, and then the direction of the rows and of the columns.
TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
#: The quarter turns undo each other, and every other value undoes itself.
INVERSES = {6: 8, 8: 6}


def is_sideways(orientation: int) -> bool:
    return orientation in TURNS and TURNS[orientation][0]


def upright(pixels: Array, orientation: int, *, has_channels: bool) -> Array:
    """Rows and columns are the last axes, but for the channels."""
    swapped, down, across = TURNS.get(orientation, (False, 1, 1))
    rows = pixels.ndim - 2 - has_channels
    pixels = pixels.swapaxes(rows, rows + 1) if swapped else pixels
    return pixels[(slice(None),) * rows + (slice(None, None, down), slice(None, None, across))]


def as_stored(pixels: Array, orientation: int, *, has_channels: bool) -> Array:
    return upright(pixels, INVERSES.get(orientation, orientation), has_channels=has_channels)
