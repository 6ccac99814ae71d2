"""One denoising step as a self-contained module, for ONNX and TorchScript."""

import io
import zipfile

import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.denoiser import predict_x0
from oct_despeckle.diffusion.model import Model
from oct_despeckle.diffusion.schedule import alpha_bars
from oct_despeckle.diffusion.tracing import to_onnx, to_torchscript
from oct_despeckle.inference.padding import stride_and_reach


class OneStep(nn.Module):
    """From scans in [-1, 1], (batch, 1, rows, columns), and t from 1 to 100, (batch,), to x̂₀ without context.

    It pads as the inferer does, in tensor operations, so that a trace serves every size.
    """

    def __init__(self, model: Model, pad_to: int) -> None:
        super().__init__()
        self.network, self.scheduler, self.pad_to = model.network, model.scheduler, pad_to
        self.scales = alpha_bars(model.scheduler).sqrt()
        self.eval()

    def _reflected(self, side: Tensor) -> Tensor:
        stride, reach = stride_and_reach(self.network, self.pad_to)
        padded = (torch.maximum(side, (side + reach).clamp(max=self.pad_to)) + stride - 1) // stride * stride
        folded = torch.arange(padded) % (2 * side - 2)  # type: ignore[call-overload]
        return torch.minimum(folded, 2 * side - 2 - folded)

    def forward(self, scans: Tensor, t: Tensor) -> Tensor:
        rows, columns = torch._shape_as_tensor(scans)[2:]
        x = scans.index_select(2, self._reflected(rows)).index_select(3, self._reflected(columns))
        missing = [x * torch.nan] * getattr(self.network, "neighbours", 0)
        inputs = torch.cat([x * self.scales[t].view(-1, 1, 1, 1), *missing], dim=1)
        return predict_x0(inputs, self.network, t - 1, scheduler=self.scheduler)[:, :, :rows, :columns]


def as_onnx(model: Model, pad_to: int) -> bytes:
    return to_onnx(OneStep(model, pad_to), 1, ("scans", "t"))


def as_torchscript(model: Model, pad_to: int) -> bytes:
    """Without the trace's debugging records, which hold the paths of this machine's source files."""
    stripped = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(to_torchscript(OneStep(model, pad_to), 1))) as traced,
        zipfile.ZipFile(stripped, "w") as kept,
    ):
        for name in traced.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, traced.read(name))
    return stripped.getvalue()
