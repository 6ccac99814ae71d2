"""A compact network's `estimate` as an ONNX graph.

Exporting one takes seconds, so the usual networks' graphs are shipped without weights, and filled when they are needed.
`scripts/build_graphs.py` makes them.
"""

import hashlib
from functools import lru_cache
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.tracing import BATCH, COLUMNS, ROWS, to_onnx

SHIPPED_GRAPHS = Path(__file__).with_name("shipped_graphs")


class Estimate(nn.Module):
    def __init__(self, network: CompactUNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, images: Tensor, trust: Tensor, timesteps: Tensor) -> Tensor:
        return self.network.estimate(x, images, trust, timesteps)


def _weights(network: CompactUNet) -> dict[str, Tensor]:
    """By their names in the graph. The buffers hold the schedule, which a state dict lacks."""
    return dict(network.named_parameters("network")) | dict(network.named_buffers("network"))


@lru_cache(maxsize=4)
def shipped_path(network: CompactUNet) -> Path:
    """Where this network's graph is, if it is shipped. The name is a hash of its layers' kinds and sizes."""
    layers = [(name, type(module).__name__) for name, module in network.named_modules()]
    shapes = [(name, tuple(tensor.shape)) for name, tensor in _weights(network).items()]
    return (
        SHIPPED_GRAPHS
        / f"{type(network).__name__}-{hashlib.sha256(repr((layers, shapes)).encode()).hexdigest()[:12]}.onnx"
    )


def export_graph(network: CompactUNet) -> onnx.ModelProto:
    """The graph without its weights."""
    with torch.inference_mode(False):
        example = {
            "x": torch.zeros(BATCH, 1, ROWS, COLUMNS),
            "images": torch.zeros(BATCH, network.context_channels, ROWS, COLUMNS),
            "trust": torch.zeros(BATCH, network.context_channels),
            "timesteps": torch.zeros(BATCH, dtype=torch.long),
        }
    model, weights = to_onnx(Estimate(network), example), _weights(network)
    for initialiser in model.graph.initializer:
        if initialiser.name in weights:
            initialiser.ClearField("raw_data")
    return model


def filled_graph(network: CompactUNet) -> bytes:
    path, weights = shipped_path(network), _weights(network)
    model = onnx.load_from_string(path.read_bytes()) if path.is_file() else export_graph(network)
    for initialiser in model.graph.initializer:
        if initialiser.name in weights:
            initialiser.raw_data = weights[initialiser.name].numpy().tobytes()
    return model.SerializeToString()
