"""A compact network compiled by OpenVINO, which runs it on a CPU faster than torch does."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

OPENVINO_PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16"}
type Shapes = tuple[tuple[int, ...], ...]
_graphs: "weakref.WeakSet[CompiledGraph]" = weakref.WeakSet()


def import_openvino() -> ModuleType:
    """OpenVINO's runtime without its model converter, whose import reports to an analytics service."""
    converter = "openvino.tools.ovc"
    blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            sys.modules.pop(converter, None)  # another thread may have been here too
    return openvino


@cache
def _runtime() -> tuple[Any, int] | None:
    """OpenVINO's core, and the process that started it. Some machines have no wheel of it."""
    if not find_spec("openvino"):
        return None
    core = import_openvino().Core()
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(after_in_child=lambda: _never_free(core, *_graphs))
    return core, os.getpid()


def _never_free(*inherited: object) -> None:
    """Freeing these, as Python does on exit, waits for threads that only the parent process has."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def openvino_core() -> Any | None:
    """None without OpenVINO, and in a forked process, which would wait for ever for its parent's threads."""
    runtime = _runtime()
    return runtime[0] if runtime and runtime[1] == os.getpid() else None


class CompiledGraph:
    """Runs an ONNX graph, for any number of threads at once, each of which computes on `threads` of its own."""

    def __init__(self, graph: bytes, dtype: torch.dtype, threads: int) -> None:
        self.graph, self.lock = graph, threading.Lock()
        self.settings = {
            "INFERENCE_PRECISION_HINT": OPENVINO_PRECISIONS[dtype],
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,
        }
        # For any shape, for a volume's batches, and for its last one, which may be smaller.
        self.idle_requests: Callable[[Shapes | None], list[Any]] = lru_cache(maxsize=3)(lambda _shapes: [])
        _graphs.add(self)

    def _compile(self, shapes: Shapes | None) -> Any:
        core: Any = openvino_core()
        model = core.read_model(self.graph)
        if shapes:
            model.reshape(dict(enumerate(shapes)))
        return core.compile_model(model, "CPU", self.settings).create_infer_request()

    def __call__(self, *inputs: Tensor, fixed_shape: bool) -> Tensor:
        """With `fixed_shape` it is quicker, but compiles again for each new shape."""
        shapes = tuple(tuple(tensor.shape) for tensor in inputs) if fixed_shape else None
        # Each caller runs a copy of its own, and waits for it: asynchronous requests from several threads have hung.
        with self.lock:
            idle = self.idle_requests(shapes)
            request = idle.pop() if idle else self._compile(shapes)
        result = request.infer([tensor.detach().contiguous().numpy() for tensor in inputs], share_inputs=True)[0]
        idle.append(request)
        return torch.from_numpy(result)
