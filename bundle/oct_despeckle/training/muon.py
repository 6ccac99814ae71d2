"""The optimiser of our recipes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.93
#: Adding and subtracting this rounds an idle unit's momentum to 0. It would decay into denormals, which slow a CPU.
FLUSH = 1e-12


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Push every singular value of each matrix towards 1, by Newton-Schulz iteration (Jordan et al., 2024).

    They are worked on as one batch, padded with zeros, which change nothing.
    """
    x = matrices[0].new_zeros(len(matrices), *map(max, zip(*(matrix.shape for matrix in matrices), strict=True)))

    def unpadded() -> list[Tensor]:
        return [padded[: len(matrix), : matrix.shape[1]] for padded, matrix in zip(x, matrices, strict=True)]

    torch._foreach_copy_(unpadded(), list(matrices))
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return unpadded()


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

    def _momentum(self, kernel: Tensor) -> Tensor:
        state = self.state[kernel]
        if not state:
            state.update(momentum=torch.zeros_like(kernel), step=torch.zeros(()))  # AdamW's loader wants `step`
        return state["momentum"]

    def _step_kernels(self, kernels: list[Any], rate: Any, weight_decay: float) -> None:
        gradients, momenta = [kernel.grad for kernel in kernels], [self._momentum(kernel) for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_add_(momenta, FLUSH)
        torch._foreach_sub_(momenta, FLUSH)
        updates = orthogonalise([ahead.flatten(1) for ahead in torch._foreach_lerp(gradients, momenta, MOMENTUM)])
        # This factor gives an update about the size of AdamW's.
        steps = torch._foreach_mul(updates, [0.2 * max(update.shape) ** 0.5 for update in updates])
        torch._foreach_mul_(steps, rate)
        torch._foreach_mul_(kernels, 1 - rate * weight_decay)
        torch._foreach_sub_(kernels, [step.view(kernel.shape) for step, kernel in zip(steps, kernels, strict=True)])

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        kernels = [kernel for kernel in group["params"] if kernel.grad is not None]
        # A GPU's time goes on starting work, and a CPU's would go on the padding.
        for batch in [kernels] if kernels[0].is_cuda else [[kernel] for kernel in kernels]:
            self._step_kernels(batch, group["lr"], group["weight_decay"])
        for kernel in kernels:
            kernel.grad = None  # AdamW passes over parameters without one
        super().step()
