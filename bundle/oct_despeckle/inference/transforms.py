"""Loading and saving as MONAI transforms. MONAI's own transpose, wrap and drop data without a word.

An item is a dict with a "source", and for saving its "job" and "ledger".
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from monai.transforms import Transform

from oct_despeckle.align.transforms import combine_repeats
from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume


def _combined(volume: Volume) -> Volume:
    axes = volume.axes.replace("r", "")
    single = replace(volume, axes=axes, spacing=tuple(volume.spacing_of(letter) for letter in axes))
    if volume.axes[-1] != "r" or volume.array.ndim < 4:  # the file's geometry counted the repeats as space
        single = replace(single, format="", header=None, affine=None)
    return single.with_scans(combine_repeats(volume.scans)[None])


class LoadImageVolumed(Transform):
    """Adds "volumes", the oriented series of "source".

    Repeated acquisitions become their registered mean if `repeats` is "combine", stay as they are if it is "each",
    and are refused if it is None.
    """

    def __init__(self, *, axes: str | None = None, repeats: str | None = "each") -> None:
        if repeats not in (None, "each", "combine"):
            raise InputError(f"repeats must be each or combine, not {repeats!r}")
        self.axes, self.repeats = axes and parse_axes(axes), repeats

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        source = data["source"]
        if source.problem:
            raise InputError(source.problem)
        volumes = read_volumes(source.paths, self.axes, in_tree=data.get("in_tree", False))
        if self.repeats is None and any("r" in volume.axes for volume in volumes):
            raise InputError(f"{source.paths[0]}: holds repeated acquisitions; pass --repeats each or combine")
        if self.repeats == "combine":
            volumes = [_combined(volume) if "r" in volume.axes else volume for volume in volumes]
        return {**data, "volumes": volumes}


class SaveImageVolumed(Transform):
    """Writes "pred", a volume for each of "volumes", and adds the provenance "record"."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        record = data["ledger"].commit(data["job"], data["input_sha256"], data["pred"], data["series"])
        return {**data, "record": record}
