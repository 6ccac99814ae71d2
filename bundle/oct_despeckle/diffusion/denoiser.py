"""The one contract that samplers call: x̂₀ = D(xₜ, t)."""

from collections.abc import Callable, Sequence

import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

#: Takes xₜ, any context, and last the timesteps.
type Network = Callable[..., Tensor]


def predict_x0(
    inputs: Tensor, network: Network, timesteps: Tensor, *, scheduler: DDPMScheduler, context: Sequence[Tensor] = ()
) -> Tensor:
    """x̂₀ from a network that predicts it or ε, followed by its standard error if the network states one.

    The first channel of `inputs` is xₜ, and `timesteps` is t - 1.
    """
    output = network(inputs, *context, timesteps).float()
    if scheduler.prediction_type == "sample":
        return output
    alpha_bar = scheduler.alphas_cumprod.to(inputs.device)[timesteps].view(-1, 1, 1, 1)
    return (inputs[:, :1] - (1 - alpha_bar).sqrt() * output) / alpha_bar.sqrt()  # the paper's equation 4, solved


class Denoiser:
    """D for one batch of scans and their context. It remembers its `first` answer, to the scans as stored."""

    def __init__(self, network: Network, scheduler: DDPMScheduler, context: Sequence[Tensor] = ()) -> None:
        self.network, self.scheduler, self.context = network, scheduler, context
        self.first: Tensor | None = None

    def __call__(self, x: Tensor, t: int) -> Tensor:
        timesteps = torch.full((len(x),), t - 1, device=x.device)
        answer = predict_x0(x, self.network, timesteps, scheduler=self.scheduler, context=self.context)
        if self.first is None:
            self.first = answer
        return answer[:, :1]
