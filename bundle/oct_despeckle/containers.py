"""From what Python users hold (arrays, tensors, volumes) to scans in the package's order, and back."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.volume import ORDER, Volume, check_pixels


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


class Unpacked(NamedTuple):
    scans: Any  # (repeats, scans, rows, columns): a tensor for a tensor, which stays on its device, and else an array
    scale: str | None  # as a file states it
    pack: Callable[[Any], Any]  # turns other such scans into the kind of thing that held these


def _unpack_tensor(tensor: torch.Tensor, axes: str | None) -> Unpacked:
    stand_in = np.broadcast_to(to_array(torch.zeros((), dtype=tensor.dtype, device="cpu")), tensor.shape)
    own = to_volume(stand_in, axes).axes
    missing = "".join(letter for letter in ORDER if letter not in own)
    whole = tensor.detach().as_subclass(torch.Tensor)[(None,) * len(missing)]

    def pack(scans: torch.Tensor) -> torch.Tensor:
        result = scans.permute([ORDER.index(letter) for letter in missing + own])[(0,) * len(missing)]
        if not isinstance(tensor, MetaTensor):
            return result
        return MetaTensor(result, meta=deepcopy(tensor.meta), applied_operations=deepcopy(tensor.applied_operations))

    return Unpacked(whole.permute([(missing + own).index(letter) for letter in ORDER]), None, pack)


def unpack(data: Any, axes: str | None) -> Unpacked:
    if isinstance(data, torch.Tensor):
        return _unpack_tensor(data, axes)
    volume = to_volume(data, axes)
    if isinstance(data, Volume):
        return Unpacked(volume.scans, volume.scale, volume.with_scans)
    return Unpacked(volume.scans, None, lambda scans: volume.with_scans(scans).array)
