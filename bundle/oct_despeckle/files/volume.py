"""What every reader returns and every writer takes."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError

if TYPE_CHECKING:
    from oct_despeckle.files.colour import Channels

MOST_VOXELS = 8_000_000_000
MOST_PIXELS_IN_A_SCAN = 32_000_000
#: Floats this large mark pixels without a measurement, as in Heidelberg's files.
INVALID_ABOVE = 1e37
#: Repeat, scan, depth and width: the package's own order.
ORDER = "rsdw"
#: The format of a volume that was read from a file for each scan. Its header lists those files' own volumes.
SERIES = "series"

#: Millimetres along each axis, or None where that is unknown.
type Spacing = tuple[float | None, ...]


class NotBScans(InputError):
    """A sound file that holds something else, such as a photograph or a label map. In a tree it is skipped."""


@dataclass(frozen=True)
class Volume:
    """One series of grey B-scans, in which more is brighter.

    Attributes:
        array: two to four axes, in the file's order unless there are `stored_axes`.
        axes: a letter of `ORDER` for each axis, or "" while that is unknown.
        usual_axes: the order that this format usually has, where it does not say.
        spacing: millimetres along each axis, or None where the file does not say.
        format: the name of the format that `header` belongs to.
        header: whatever that format's writer needs to write the same kind of file.
        laterality: "L", "R" or "".
        affine: from the file's first three indices to RAS millimetres, where the format places it in space.
        rescale: the slope and intercept that turn stored values into real ones.
        derivation: names the input and settings that made this volume, for formats that record it.
        scale: the grey scale that the file states, or None where it does not say.
        notes: what the user should be told about how the file was read. They hold no paths or patient details.
        doubts: like notes, but reasons to check the result.
        panel: the rows and columns of the B-scan, in a picture that shows other things too.
        colour: how to turn `array` back into the colour picture that it came from.
        positions: where each of the file's frames lies, in millimetres, if the file says.
        repeat_count: how many of the file's consecutive frames show one place.
        stored_axes: the file's order of axes, if `array` has been put in another.
        sources: the files that it was read from.
    """

    array: Array
    axes: str = ""
    usual_axes: str = ""
    spacing: Spacing = ()
    format: str = ""
    header: Any = field(default=None, repr=False)
    laterality: str = ""
    affine: Array | None = None
    rescale: tuple[float, float] = (1.0, 0.0)
    derivation: str = ""
    scale: Literal["log", "linear"] | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    panel: tuple[slice, slice] | None = None
    colour: "Channels | None" = field(default=None, repr=False)
    positions: Array | None = field(default=None, repr=False)
    repeat_count: int = 1
    stored_axes: str = ""
    sources: tuple[Path, ...] = field(default=(), repr=False)

    @property
    def frames(self) -> Array:
        """A view of the whole array as (repeats, scans, rows, columns)."""
        missing = "".join(letter for letter in ORDER if letter not in self.axes)
        full = self.array[(None,) * len(missing)]
        return full.transpose([(missing + self.axes).index(letter) for letter in ORDER])

    @property
    def scans(self) -> Array:
        """A view of the B-scans as (repeats, scans, rows, columns): the frames, less anything beside the `panel`."""
        return self.frames[..., *self.panel] if self.panel else self.frames

    def with_frames(self, frames: Array) -> Self:
        """The same file with other pixels, given as (repeats, scans, rows, columns)."""
        present = [letter for letter in ORDER if letter in self.axes]
        array = frames[tuple(slice(None) if letter in present else 0 for letter in ORDER)]
        return replace(self, array=array.transpose([present.index(letter) for letter in self.axes]))

    def with_scans(self, scans: Array) -> Self:
        """The same file with other B-scans, given as (repeats, scans, rows, columns)."""
        if not self.panel:
            return self.with_frames(scans)
        frames = self.frames.astype(scans.dtype)
        frames[..., *self.panel] = scans
        return self.with_frames(frames)

    def transposed(self, order: str) -> Self:
        """The array and its spacing rearranged as in `order`."""
        axes = "".join(letter for letter in order if letter in self.axes)
        array = self.array.transpose([self.axes.index(letter) for letter in axes])
        return replace(self, array=array, axes=axes, spacing=tuple(self.spacing_of(letter) for letter in axes))

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def doubting(self, *doubts: str) -> Self:
        return replace(self, doubts=(*self.doubts, *doubts))

    def summary(self) -> dict[str, Any]:
        return {"shape": list(self.array.shape), "axes": self.axes, "laterality": self.laterality}

    def spacing_of(self, letter: str) -> float | None:
        return dict(zip(self.axes, self.spacing, strict=False)).get(letter)


def check_size(shape: tuple[int, ...]) -> None:
    """Readers call this with what the header says, before they load any pixels."""
    if math.prod(int(side) for side in shape) > MOST_VOXELS:
        raise InputError(f"too large: {' x '.join(map(str, shape))} is over the limit of {MOST_VOXELS:,} voxels")


def check_pixels(scans: Array) -> None:
    """`scans` has rows and columns last."""
    if scans.dtype.kind not in "uif":
        raise InputError(f"pixels must be integers or floats, not {scans.dtype}")
    if not scans.size:
        raise InputError(f"holds no pixels (shape {scans.shape})")
    check_size(scans.shape)
    if scans.shape[-2] * scans.shape[-1] > MOST_PIXELS_IN_A_SCAN:
        raise InputError(f"too large: a B-scan of {scans.shape[-2:]} is over {MOST_PIXELS_IN_A_SCAN:,} pixels")
