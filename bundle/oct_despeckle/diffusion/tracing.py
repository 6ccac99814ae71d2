"""Networks as graphs that other runtimes can run."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def _example(channels: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Tracing is deprecated and says so at length, but it is many times quicker than `torch.export`."""
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        yield torch.zeros(1, channels, 32, 32), torch.ones(1, dtype=torch.long)


def to_onnx(network: nn.Module, channels: int, names: tuple[str, str]) -> bytes:
    """`network(images, steps)` with free batch and image size. `names` are those of the two inputs."""
    buffer, free = io.BytesIO(), {0: "batch", 2: "rows", 3: "columns"}
    with _example(channels) as example:
        torch.onnx.export(
            network,
            example,
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            input_names=list(names),
            output_names=["pred"],
            dynamic_axes={names[0]: free, names[1]: {0: "batch"}, "pred": free},
        )
    return buffer.getvalue()


def to_torchscript(network: nn.Module, channels: int) -> bytes:
    buffer = io.BytesIO()
    with _example(channels) as example:
        torch.jit.save(torch.jit.trace(network, example), buffer)
    return buffer.getvalue()
