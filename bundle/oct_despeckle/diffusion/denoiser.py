"""The one contract that samplers call: x̂₀ = D(xₜ, t, context)."""

from collections.abc import Callable

import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

Network = Callable[[Tensor, Tensor], Tensor]


def predict_x0(inputs: Tensor, network: Network, timesteps: Tensor, *, scheduler: DDPMScheduler) -> Tensor:
    """x̂₀ from a network that predicts it or ε. `inputs` holds xₜ and then any context; `timesteps` is t - 1."""
    output = network(inputs, timesteps).float()
    if scheduler.prediction_type == "sample":
        return output
    alpha_bar = scheduler.alphas_cumprod.to(inputs.device)[timesteps].view(-1, 1, 1, 1)
    return (inputs[:, :1] - (1 - alpha_bar).sqrt() * output) / alpha_bar.sqrt()  # the paper's equation 4, solved


def denoise_step(x: Tensor, t: int, *, inputs: Tensor, network: Network, scheduler: DDPMScheduler) -> Tensor:
    """`inputs` holds the context after its first channel, into which xₜ is written: that saves copying the rest."""
    inputs[:, :1] = x
    timesteps = torch.full((len(x),), t - 1, device=x.device)
    return predict_x0(inputs, network, timesteps, scheduler=scheduler)
