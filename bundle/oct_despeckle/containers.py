"""From what Python users hold (arrays, tensors, volumes) to a `Volume`, and back."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.volume import Volume, check_pixels


def to_array(data: Any) -> Array:
    if not isinstance(data, torch.Tensor):
        return np.asarray(data)
    return (data.float() if data.dtype == torch.bfloat16 else data).detach().cpu().numpy()  # NumPy has no bfloat16


def _usual_axes(shape: tuple[int, ...]) -> str:
    if len(shape) not in (2, 3):
        raise InputError(f"expected (rows, columns) or (scans, rows, columns), not shape {shape}; or give axes")
    if len(shape) == 3 and shape[2] in (3, 4) and shape[0] > 4:
        raise InputError(f"shape {shape} looks like a colour image; pass one channel of it, or give axes")
    return "sdw"[-len(shape) :]


def to_volume(data: Any, axes: str | None) -> Volume:
    if isinstance(data, Volume):
        if axes is not None and parse_axes(axes) != data.axes:
            raise InputError(f"this volume's axes are {data.axes}, not {axes}; give axes to `read`")
        return data
    array = to_array(data)
    order = _usual_axes(array.shape) if axes is None else parse_axes(axes)
    if len(order) != array.ndim:
        raise InputError(f"axes {axes} names {len(order)} axes, and shape {array.shape} has {array.ndim}")
    check_pixels(array)
    return Volume(array, order)


def like_input(data: Any, result: Volume, *, exact: bool = False) -> Any:
    """`result` as the kind of thing that `data` is. A tensor's dtype is matched too, unless `exact`."""
    if isinstance(data, Volume):
        return result
    if not isinstance(data, torch.Tensor):
        return result.array
    tensor = torch.from_numpy(result.array).to(data.device, None if exact else data.dtype)
    if not isinstance(data, MetaTensor):
        return tensor
    return MetaTensor(tensor, meta=deepcopy(data.meta), applied_operations=deepcopy(data.applied_operations))
