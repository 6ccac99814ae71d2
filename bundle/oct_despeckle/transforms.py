"""`denoise` as MONAI transforms, for use after a stock `LoadImage`."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from oct_despeckle.api import denoise
from oct_despeckle.containers import to_array
from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.guessing import guess_axes

#: `LoadImage` puts the columns first for pictures, NIfTI and whatever ITK reads, and leaves these as they are stored.
LOADED_AS_STORED = (".npy", ".npz")


def _usual_axes(image: Any, dimensions: int) -> str:
    name = str(image.meta.get("filename_or_obj", "")) if isinstance(image, MetaTensor) else ""
    transposed = name and Path(name).suffix.lower() not in LOADED_AS_STORED
    return ("wds" if transposed else "sdw").replace("s", "s" * (dimensions == 3))


def _channel_axis(image: Any) -> int | None:
    """Where the channels are, if there are any: first once `EnsureChannelFirst` has run, and else as loaded."""
    if isinstance(image, MetaTensor) and "spatial_shape" in image.meta:
        if image.ndim <= len(image.meta["spatial_shape"]):
            return None
        is_colour = image.meta.get("original_channel_dim") == -1 and image.shape[-1] <= 4 < image.shape[0]
        return -1 if is_colour else 0
    return 0 if image.ndim == 4 or (image.ndim == 3 and image.shape[0] == 1) else None


class Despeckle(Transform):
    """Despeckles a B-scan or volume, with or without a channel axis, and keeps its shape, dtype and metadata.

    Args:
        axes: the order of the axes other than the channels, such as "wds": s scans, d depth, w width. By default it is
            that of `LoadImage`, checked against where the retina's layers lie.
        options: any of `denoise`'s but `uncertainty`.
    """

    def __init__(self, axes: str | None = None, **options: Any) -> None:
        if options.get("uncertainty"):
            raise InputError("a transform returns one image; use Despeckled's uncertainty_key, or denoise")
        self.axes, self.options = axes and parse_axes(axes), options

    def __call__(self, image: Any) -> Any:
        return self.run(image, uncertainty=False)

    def run(self, image: Any, *, uncertainty: bool) -> Any:
        """The result, or with `uncertainty` that and its standard error. Channels are despeckled as repeats are."""
        channels = _channel_axis(image) if not self.axes or image.ndim > len(self.axes) else None
        axes = self.axes or self._find_axes(image, channels)
        if channels is not None:
            axes = axes + "r" if channels else "r" + axes
        # A loader's workers may be forked, and CUDA cannot start in them.
        options: dict[str, Any] = {"device": "cpu"} if torch.utils.data.get_worker_info() else {}
        options |= {**self.options, "uncertainty": uncertainty}
        return denoise(image, axes=axes, **options)

    @staticmethod
    def _find_axes(image: Any, channels: int | None) -> str:
        array = to_array(image) if channels is None else to_array(image).take(0, axis=channels)
        if array.ndim not in (2, 3):
            raise InputError(f"expected a B-scan or a volume, not shape {tuple(image.shape)}")
        usual = _usual_axes(image, array.ndim)
        return guess_axes(array, usual).axes or usual


class Despeckled(MapTransform):
    """`Despeckle` on each of `keys`. With `uncertainty_key`, such as "error", "image_error" holds a standard error."""

    def __init__(
        self,
        keys: KeysCollection,
        allow_missing_keys: bool = False,
        *,
        uncertainty_key: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.despeckle, self.uncertainty_key = Despeckle(**options), uncertainty_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            if self.uncertainty_key:
                result[key], result[f"{key}_{self.uncertainty_key}"] = self.despeckle.run(data[key], uncertainty=True)
            else:
                result[key] = self.despeckle(data[key])
        return result
