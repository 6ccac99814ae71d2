"""Modules as graphs that other runtimes can run, with free batch and image size, and with no device or path in them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

if TYPE_CHECKING:
    from onnx import ModelProto

#: The shape of example scans. The exporter would take a size of 1 for a constant, and equal sizes for one and the same.
BATCH, ROWS, COLUMNS = 2, 64, 96
FREE_AXES = {0: "batch", 2: "rows", 3: "columns"}


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters warn at length of things that do not concern these networks, such as a missing torchvision."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        log.setLevel(level)


def to_program(module: nn.Module, example: dict[str, Tensor]) -> ExportedProgram:
    """`example` holds the arguments of `forward`, in order."""
    free = [{axis: Dim.DYNAMIC for axis in FREE_AXES if axis < tensor.ndim} for tensor in example.values()]
    with quietly():
        program = torch.export.export(module, tuple(example.values()), dynamic_shapes=free)
    for node in list(program.graph.nodes):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:  # it insists on the example's device
            program.graph.erase_node(node)
    program.graph_module.recompile()
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # the paths of this machine's source files
    return program


def to_onnx(module: nn.Module, example: dict[str, Tensor]) -> "ModelProto":
    """Unoptimised, so that each parameter and buffer stays an initialiser of its own name. Runtimes optimise anyway."""
    program = to_program(module, example)
    with quietly():
        exported = torch.onnx.export(
            program, input_names=list(example), output_names=["pred"], optimize=False, verbose=False
        )
    assert exported is not None
    model = exported.model_proto
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for value in (*graph.input, *graph.output):
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if axis in FREE_AXES:
                size.dim_param = FREE_AXES[axis]
    return model
