"""One denoising step as a self-contained module, for ONNX, `torch.export` and TorchScript."""

import copy
import io
import zipfile
from typing import Any

import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.denoiser import predict_x0
from oct_despeckle.diffusion.model import Model
from oct_despeckle.diffusion.needs import needs_of
from oct_despeckle.diffusion.schedule import alpha_bars
from oct_despeckle.diffusion.tracing import BATCH, COLUMNS, ROWS, quietly, to_onnx, to_program
from oct_despeckle.errors import InputError
from oct_despeckle.sharing.anywhere import Anywhere

#: A side's length while it is recorded: a symbol for `torch.export`, and a tensor for TorchScript's tracer.
type Size = Any


def _clamp(size: Size, most: int) -> Size:
    return size.clamp(0, most) if isinstance(size, Tensor) else torch.sym_min(torch.sym_max(size, 0), most)


class OneStep(nn.Module):
    """From scans in [-1, 1], (batch, 1, rows, columns), and t from 1 to 100, (batch,), to x̂₀ without context.

    It pads as the inferer does, in operations that are recorded, so that one graph serves every size.
    """

    scales: Tensor

    def __init__(self, model: Model, pad_to: int) -> None:
        super().__init__()
        self.network, self.scheduler, self.pad_to = model.network, copy.deepcopy(model.scheduler), pad_to
        needs = needs_of(model.network)
        self.stride, self.reach = needs.stride, pad_to if needs.reach is None else needs.reach
        # As buffers, they move to another device with the weights.
        self.register_buffer("scales", alpha_bars(model.scheduler).sqrt())
        self.scheduler.register_buffer("alphas_cumprod", vars(self.scheduler).pop("alphas_cumprod"))
        self.eval()

    def _reflected(self, side: Size) -> Tensor:
        """The index of each pixel of a padded side."""
        margin = _clamp(self.pad_to - side, self.reach) if self.reach else 0
        places = torch.arange((side + margin + self.stride - 1) // self.stride * self.stride)
        period = 2 * side - 2
        folded = places - places // period * period
        return torch.minimum(folded, period - folded)

    def forward(self, scans: Tensor, t: Tensor) -> Tensor:
        rows, columns = scans.shape[2:]
        x = scans.index_select(2, self._reflected(rows)).index_select(3, self._reflected(columns))
        clean = predict_x0(x * self.scales[t].view(-1, 1, 1, 1), self.network, t - 1, scheduler=self.scheduler)
        return clean[:, :1].index_select(2, torch.arange(rows)).index_select(3, torch.arange(columns))


def _example() -> dict[str, Tensor]:
    return {"scans": torch.zeros(BATCH, 1, ROWS, COLUMNS), "t": torch.ones(BATCH, dtype=torch.long)}


def as_onnx(model: Model, pad_to: int) -> bytes:
    return to_onnx(OneStep(model, pad_to), _example()).SerializeToString()


def as_program(model: Model, pad_to: int) -> bytes:
    program, buffer = to_program(Anywhere(OneStep(model, pad_to)), _example()), io.BytesIO()
    program.example_inputs = None  # they would be stored as a pickle
    with quietly():
        torch.export.save(program, buffer)
    return buffer.getvalue()


def as_torchscript(model: Model, pad_to: int) -> bytes:
    """Without the trace's debugging records, which hold the paths of this machine's source files."""
    if not hasattr(torch.jit, "trace"):
        raise InputError(f"torch {torch.__version__} has no TorchScript; export to .pt2 or .onnx")
    whole, stripped = io.BytesIO(), io.BytesIO()
    with quietly():
        example = tuple(_example().values())
        torch.jit.save(torch.jit.trace(Anywhere(OneStep(model, pad_to)), example, check_trace=False), whole)
    with zipfile.ZipFile(whole) as traced, zipfile.ZipFile(stripped, "w") as kept:
        for name in traced.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, traced.read(name))
    return stripped.getvalue()
