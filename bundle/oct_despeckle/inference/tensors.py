"""Between the arrays that files hold and the tensors that MONAI's transforms take."""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from oct_despeckle.arrays import Array
from oct_despeckle.batches import shared


def as_image(scans: Array, **meta: Any) -> MetaTensor:
    """A tensor on the array's own memory, where torch can use that."""
    return MetaTensor(shared(scans), meta={"original_channel_dim": 0, **meta})


def as_array(image: Any) -> Array:
    return image.as_subclass(torch.Tensor).numpy(force=True) if isinstance(image, torch.Tensor) else np.asarray(image)


def rounded_to(values: Array, dtype: np.dtype[Any]) -> Array:
    """Integers are rounded and clipped, where a cast would wrap them round."""
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)
