"""Batches of scans as tensors, (scans, rows, columns): to a device and back, and what torch lacks or does slowly."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oct_despeckle.arrays import Array

CPU = torch.device("cpu")


def shared(array: Array) -> Tensor:
    """A tensor on the array's own memory, where torch can use that."""
    array = np.asarray(array)
    dtype = np.dtype(np.float64) if array.itemsize > 8 else np.dtype(array.dtype.str[1:])  # torch has nothing wider
    steps_are_whole = all(stride >= 0 and not stride % array.itemsize for stride in array.strides)
    usable = array.dtype == dtype and array.flags.writeable and array.flags.aligned and steps_are_whole
    return torch.from_numpy(array.view(dtype) if usable else array.astype(dtype, order="C"))


def upload(values: Array | Tensor, device: torch.device = CPU) -> Tensor:
    """`values` on the device, perhaps in their own memory. The host does not wait for a GPU's earlier work."""
    tensor = values if isinstance(values, Tensor) else shared(values)
    if tensor.is_cpu and device.type == "cuda":
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU, pin_memory=True).copy_(tensor)
        return pinned.to(device, non_blocking=True)
    return tensor.to(device)


class Download:
    """Tensors on their way to a device each. A GPU goes on with later work meanwhile."""

    def __init__(self, tensors: list[Tensor], devices: list[torch.device]) -> None:
        self.tensors = [one.to(device, non_blocking=one.is_cuda) for one, device in zip(tensors, devices, strict=True)]
        self.arrival = torch.cuda.current_stream(tensors[0].device).record_event() if tensors[0].is_cuda else None

    def wait(self) -> list[Tensor]:
        if self.arrival is not None:
            self.arrival.synchronize()
        return self.tensors


def empty_like(scans: Any, *, as_float32: bool = False) -> Any:
    """An array for an array, and a tensor for a tensor."""
    if isinstance(scans, Tensor):
        return torch.empty_like(scans, dtype=torch.float32 if as_float32 else None)
    return np.empty_like(scans, np.float32 if as_float32 else None, subok=False)


def empty_floats(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """On a CPU the memory is NumPy's, which asks for huge pages: filling a fresh one of torch's is much slower."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, dtype=torch.float32, device=device)


def transposed(images: Tensor) -> Tensor:
    """`images.mT`. On a CPU it is a copy by `channel_shuffle`, which is several times quicker than torch's own."""
    if not images.is_cpu:
        return images.mT
    count, rows, columns = images.shape
    channels_last = images.reshape(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return F.channel_shuffle(channels_last, rows).reshape(count, columns, rows)


def reflected(places: Tensor, side: int) -> Tensor:
    """Indices that lie outside a side of this length, mirrored into it."""
    period = max(2 * side - 2, 1)
    folded = places % period
    return torch.minimum(folded, period - folded)


def pick(values: Tensor, places: Tensor) -> Tensor:
    """One value from each row along the last axis. A place beyond either end takes that end."""
    return values.gather(-1, places.clamp(0, values.shape[-1] - 1)[..., None])[..., 0]


def median(values: Tensor) -> Tensor:
    """Along the last axis. `torch.median` is slower, and takes the lower of two middle values."""
    ordered, count = values.sort().values, values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def extremes(scans: Tensor) -> tuple[Tensor, Tensor]:
    """Each scan's least and greatest value that is not NaN, (scans,). They are ∞ and -∞ if it has none."""
    return scans.nan_to_num(torch.inf).amin(dim=(1, 2)), scans.nan_to_num(-torch.inf).amax(dim=(1, 2))


def has_nan(values: Tensor) -> bool:
    return bool(values.amin().isnan())
