"""Keeps the device that a module was exported on out of its graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _WithoutDevices(TorchFunctionMode):
    """A function that makes a tensor is recorded with its device. This derives such tensors from `one` instead."""

    def __init__(self, one: Tensor) -> None:
        super().__init__()
        self.one = one

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.arange and not kwargs.get("start"):
            (end,) = args or (kwargs["end"],)
            return (self.one.expand(end).cumsum(0) - 1).to(kwargs.get("dtype", torch.long))
        if func is torch.zeros_like:
            return (0 * self.one).to(args[0].dtype).expand_as(args[0])
        if func is Tensor.new_tensor:
            like, values = args[0], np.array(args[1], float)
            return torch.stack([self.one.to(like.dtype) * value for value in values.ravel().tolist()]).view(
                values.shape
            )
        if func is Tensor.to and len(args) == 2 and isinstance(args[1], torch.device):
            return args[0]
        return func(*args, **kwargs)


class Anywhere(nn.Module):
    """`step(scans, t)`, such that its graph runs on whichever device its weights and inputs are moved to."""

    def __init__(self, step: nn.Module) -> None:
        super().__init__()
        self.step = step

    def forward(self, scans: Tensor, t: Tensor) -> Tensor:
        with _WithoutDevices(t[0] * 0 + 1):
            return self.step(scans, t)
