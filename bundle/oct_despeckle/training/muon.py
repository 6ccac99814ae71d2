"""The optimiser of our recipes."""

from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value of a wide matrix towards 1, by Newton-Schulz iteration (Jordan et al., 2024)."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for convolution kernels, and AdamW for everything else, at one learning rate.

    `torch.optim.Muon` takes only matrices, and works in bf16, which is slow on most CPUs.
    """

    def __init__(self, params: Iterable[Tensor], *, lr: float, weight_decay: float = 0.05) -> None:
        trained = list(params)
        groups = [
            {"params": [p for p in trained if p.ndim == 4], "kernels": True, "weight_decay": weight_decay},
            {"params": [p for p in trained if p.ndim != 4], "kernels": False, "weight_decay": 0.0},
        ]
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            state = self.state[kernel]
            if not state:
                state.update(momentum=torch.zeros_like(kernel), step=torch.zeros(()))  # AdamW's loader wants `step`
            momentum = state["momentum"].lerp_(kernel.grad, 0.07)
            momentum.mul_(momentum.abs() > 1e-12)  # an idle unit's would decay into denormals, which halve a CPU's pace
            ahead = kernel.grad.lerp(momentum, 0.93)
            update = orthogonalise(ahead.flatten(1)).view(kernel.shape)
            # This factor gives the update about the size of AdamW's.
            size = 0.2 * max(len(kernel), kernel[0].numel()) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"] * size)
            kernel.grad = None  # AdamW passes over parameters without one
        super().step()
