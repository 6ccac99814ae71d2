"""The quickest way to run a network on this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.distributed import has_bfloat16
from oct_despeckle.errors import InputError
from oct_despeckle.inference.compiled import CompiledGraph, openvino_core

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
#: Compiling for one shape takes a fraction of a second and saves about a sixth, which this many pixels earn back.
PIXELS_WORTH_A_FIXED_SHAPE = 6_000_000
#: Exporting a network whose graph is not shipped takes ten seconds or more, which this many pixels earn back.
PIXELS_WORTH_EXPORTING = 60_000_000


@dataclass(frozen=True)
class Engine:
    """Runs a compact network's `estimate`, or any other network's `forward`."""

    run: Callable[..., Tensor]
    name: str
    dtype: torch.dtype

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.run(*inputs)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def pick_precision(precision: str, device: torch.device) -> torch.dtype:
    """The dtype of the network's arithmetic. Scaling and sampling stay float32."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise InputError(f"precision must be auto or one of {', '.join(PRECISIONS)}, not {precision!r}")
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def pick_engine(network: nn.Module, precision: str, pixels: int, workers: int) -> Engine:
    """For a job of so many `pixels`, which so many `workers` call the engine for at once.

    The choice does not depend on earlier jobs, so that a job's result does not either.
    """
    device = next(network.parameters()).device
    dtype = pick_precision(precision, device)
    native = device.type == "cpu" and (dtype == torch.float32 or (dtype == torch.bfloat16 and has_bfloat16(device)))
    if native and isinstance(network, CompactUNet) and openvino_core() and _worth_compiling(network, pixels):
        graph = _compile(network, _checksums(network), dtype, max(1, torch.get_num_threads() // workers))
        return Engine(partial(graph, fixed_shape=pixels >= PIXELS_WORTH_A_FIXED_SHAPE), "openvino", dtype)

    def run(*inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return network.estimate(*inputs) if isinstance(network, CompactUNet) else network(*inputs)

    return Engine(run, "pytorch", dtype)


def _worth_compiling(network: CompactUNet, pixels: int) -> bool:
    """A network that is still learning would be compiled again after every step."""
    from oct_despeckle.inference.graphs import shipped_path  # only OpenVINO has a use for ONNX

    frozen = not any(parameter.requires_grad for parameter in network.parameters())
    return frozen and (pixels >= PIXELS_WORTH_EXPORTING or shipped_path(network).is_file())


def _checksums(network: nn.Module) -> tuple[float, ...]:
    """They change when other weights are loaded into the same network, whose compiled copy is then out of date."""
    return tuple(float(parameter.sum()) for parameter in network.parameters())


@lru_cache(maxsize=4)
def _compile(network: CompactUNet, _weights: tuple[float, ...], dtype: torch.dtype, threads: int) -> CompiledGraph:
    from oct_despeckle.inference.graphs import filled_graph

    return CompiledGraph(filled_graph(network), dtype, threads)
