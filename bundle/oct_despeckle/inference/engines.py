"""The quickest way to run a network on this machine."""

import sys
import threading
from functools import lru_cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.denoiser import Network
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.tracing import to_onnx
from oct_despeckle.distributed import has_bfloat16
from oct_despeckle.errors import InputError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
OPENVINO_PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16"}
#: Compiling for OpenVINO takes about a second, which this many pixels earn back.
PIXELS_WORTH_COMPILING = 6_000_000


def pick_precision(precision: str, device: torch.device) -> torch.dtype:
    """The dtype of the network's arithmetic. Scaling and sampling stay float32."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise InputError(f"precision must be auto or one of {', '.join(PRECISIONS)}, not {precision!r}")
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def pick_engine(network: nn.Module, precision: str, pixels: int, workers: int) -> Network:
    """A function that runs `network`, for a job of so many `pixels` that so many `workers` call it for at once."""
    device = next(network.parameters()).device
    dtype = pick_precision(precision, device)

    def run(*inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return network.estimate(*inputs) if isinstance(network, CompactUNet) else network(*inputs)

    run.name, run.precision = "pytorch", str(dtype).removeprefix("torch.")  # type: ignore[attr-defined]
    return run


def import_openvino() -> ModuleType:
    """OpenVINO's runtime without its model converter, whose import reports to an analytics service."""
    converter = "openvino.tools.ovc"
    blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules[converter]
    return openvino


@lru_cache(maxsize=2)
def compile_openvino(network: CompactUNet, dtype: torch.dtype, threads: int, workers: int) -> Network:
    core, graph = import_openvino().Core(), to_onnx(network, 1 + network.neighbours, ("image", "timesteps"))
    settings = {"INFERENCE_NUM_THREADS": threads // workers, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    lock = threading.Lock()

    @lru_cache(maxsize=2)  # a volume's last batch may be smaller
    def idle_requests(shape: tuple[int, ...]) -> list[Any]:
        return []

    def compile_request(shape: tuple[int, ...]) -> Any:
        model = core.read_model(graph)
        model.reshape({"image": shape, "timesteps": shape[:1]})
        hint = {"INFERENCE_PRECISION_HINT": OPENVINO_PRECISIONS[dtype]}
        return core.compile_model(model, "CPU", settings | hint).create_infer_request()

    def run(x: Tensor, timesteps: Tensor) -> Tensor:
        # Each worker runs a copy of its own, and waits for it: asynchronous requests from several threads have hung.
        with lock:
            idle = idle_requests(tuple(x.shape))
            request = idle.pop() if idle else compile_request(tuple(x.shape))
        result = request.infer([x.numpy(), timesteps.numpy()], share_inputs=True)[0]
        idle.append(request)
        return torch.from_numpy(result)

    return run
