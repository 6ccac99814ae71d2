"""Loading and saving as MONAI transforms. MONAI's own transpose, wrap and drop data without a word.

"image" and "pred" are (repeats, scans, rows, columns), so the repeats are MONAI's channels. Beside them, "volume" has
what is needed to write the same kind of file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from monai.transforms import Transform

from oct_despeckle.align.repeats import combine_repeats
from oct_despeckle.arrays import Array
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.cohort.methods import COMBINED
from oct_despeckle.cohort.naming import holds_floats
from oct_despeckle.cohort.outputs import Result
from oct_despeckle.cohort.run import CohortRun
from oct_despeckle.cohort.sources import Source
from oct_despeckle.errors import InputError, check_number, user_path
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.display import displayed
from oct_despeckle.files.geometry import parse_spacing
from oct_despeckle.files.reading import blaming, read_volumes
from oct_despeckle.files.repeats import combined
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.inference.tensors import as_array, as_image, rounded_to
from oct_despeckle.intensity.scale import check_scale


class LoadImageVolumed(Transform):
    """Turns "image", a path or a `Source`, into a `MetaTensor` in the file's dtype, and adds its "volume".

    A file with several series gives a list of items, which `Compose` takes one by one.

    Args:
        axes, scale, spacing, repeat_count: the user's, which serve where a file does not state its own.
        repeats: repeated acquisitions are combined if it is "combine", stay if it is "each", and are refused if None.
    """

    def __init__(
        self,
        *,
        axes: str | None = None,
        repeats: str | None = "each",
        scale: str = "auto",
        spacing: Sequence[float] | None = None,
        repeat_count: int | None = None,
    ) -> None:
        if repeats not in (None, "each", "combine"):
            raise InputError(f"repeats must be each or combine, not {repeats!r}")
        if repeat_count is not None:
            check_number("repeat_count", repeat_count, 1, 1_000_000)
        check_scale(scale)
        self.axes, self.spacing = axes and parse_axes(axes), None if spacing is None else parse_spacing(spacing)
        self.repeats, self.scale, self.repeat_count = repeats, scale, repeat_count

    def read(self, source: Source) -> list[Volume]:
        """The source's series, oriented."""
        first, *others = source.paths
        if source.problem:
            raise InputError(source.problem)
        if source.skip:
            raise NotBScans(f"{first}: {source.skip}")
        stated = {"spacing": self.spacing, "repeat_count": self.repeat_count, "own_repeats": self.repeats is not None}
        try:
            volumes = read_volumes(source.paths, self.axes, **stated)  # type: ignore[arg-type]
        except NotBScans as error:
            if str(error).startswith(tuple(f"{path}: " for path in others)):  # one stray must not hide its volume
                raise InputError(f"{error}, among the scans of a volume; remove it") from None
            raise
        with blaming(first):
            return [self._settled(volume) for volume in volumes]

    def _settled(self, volume: Volume) -> Volume:
        if volume.scale and self.scale not in ("auto", volume.scale):
            volume = volume.noting(f"--scale {self.scale} is passed over: the file states {volume.scale}")
        if "r" not in volume.axes:
            idle = "--repeats combine does nothing: it states no repeats, which --repeat-count would give"
            return volume.noting(idle) if self.repeats == "combine" else volume
        if self.repeats is None:
            raise InputError("holds repeated acquisitions; pass --repeats each or combine")
        if self.repeats == "each":
            return volume
        mean = combine_repeats(volume.scans, volume.scale or self.scale)
        spoiled = ", ".join(f"frame {repeat + 1} of scan {scan + 1}" for scan, repeat in mean.left_out)
        notes = [f"{len(volume.scans)} {COMBINED}", *[f"left out as spoiled: {spoiled}"] * bool(spoiled)]
        return combined(volume, mean.scans).noting(*notes)

    def __call__(self, data: Mapping[str, Any]) -> Any:
        given = data["image"]
        sources = [given] if isinstance(given, Source) else discover(user_path(given), trust_names=True)
        volumes = (volume for source in sources for volume in self.read(source))
        items = [{**data, "image": as_image(one.scans, scale=one.scale), "volume": one} for one in volumes]
        return items if len(items) > 1 else items[0]


class SaveImageVolumed(Transform):
    """Hands "pred", and "uncertainty" if there is one, to the `cohort`, which writes a case's series together.

    Floats are rounded to the input's dtype only if the output's format cannot hold them. With `display`, the result
    has the grey levels that a device shows.
    """

    def __init__(self, *, cohort: CohortRun, display: bool = False) -> None:
        self.cohort, self.display = cohort, display is True

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        volume, scans = data["volume"], as_array(data["pred"])
        keeps_floats = holds_floats(self.cohort.outputs.jobs[data["case"] - 1].targets[0])
        if not keeps_floats or scans.dtype == volume.array.dtype.newbyteorder("="):  # torch has no other byte order
            scans = rounded_to(scans, volume.array.dtype)
        result = volume.with_scans(scans)
        if self.display:
            result = displayed(result, linear=getattr(data["pred"], "meta", {}).get("scale") == "linear")
        error = _error_volume(volume, as_array(data["uncertainty"])) if "uncertainty" in data else None
        self.cohort.keep(Result(result, error))
        return dict(data)


def _error_volume(volume: Volume, error: Array) -> Volume:
    """The standard error in the input's real units, laid out and placed like the result, and 0 beside its panel."""
    blank = replace(volume, array=np.broadcast_to(np.float32(0), volume.array.shape), header=None, rescale=(1.0, 0.0))
    slope = abs(volume.rescale[0])
    return blank.with_scans(error if slope == 1 else error * np.float32(slope))
