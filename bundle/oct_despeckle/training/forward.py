"""A training step's forward half: the forward process as `prepare_batch`, the network's pass, and the loss."""

from typing import Any

import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor, nn

from oct_despeckle.diffusion.schedule import noise_levels
from oct_despeckle.distributed import has_bfloat16

Batch = tuple[Tensor, Tensor, tuple[Tensor], dict[str, Any]]


class SpeckleForward:
    """xₜ = √ᾱₜ·x₀ + √(1 - ᾱₜ)·ε, where ε is the patch's own speckle and t is the step that matches its strength.

    The target has two channels: x₀, and each pixel's weight in the loss. Lesions weigh `lesion_weight` more, and
    `context_lesion_weight` more where there are neighbours, which pull towards erasing a lesion or copying one.
    """

    def __init__(
        self, *, scheduler: DDPMScheduler, neighbours: int, lesion_weight: float = 0, context_lesion_weight: float = 0
    ) -> None:
        self.scheduler, self.sigmas = scheduler, noise_levels(scheduler)[1:]
        self.neighbours, self.lesion_weights = neighbours, (lesion_weight, context_lesion_weight)

    def __call__(self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False) -> Batch:
        timesteps = (self.sigmas - batch["sigma"].view(-1, 1)).abs().argmin(dim=1)
        image, x0, lesions, sigma, timesteps = (
            tensor.to(device, non_blocking=non_blocking)
            for tensor in (batch["image"], batch["label"], batch["lesions"], self.sigmas[timesteps], timesteps)
        )
        sigma = sigma.view(-1, 1, 1, 1)
        x = self.scheduler.add_noise(x0, (image[:, :1] - x0) / sigma, timesteps)
        inputs = torch.cat([x, image[:, 1 : 1 + self.neighbours]], dim=1)
        alone = inputs[:, 1:, :1, :1].isnan().all(dim=1, keepdim=True)
        return (
            inputs,
            torch.cat([x0, (1 + torch.where(alone, *self.lesion_weights) * lesions) / sigma**2], dim=1),
            (timesteps,),
            {},
        )


class GaussianForward:
    """The paper's equation 4: white Gaussian ε at a uniformly drawn step. The target is ε."""

    def __init__(self, *, scheduler: DDPMScheduler) -> None:
        self.scheduler = scheduler

    def __call__(self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False) -> Batch:
        x0 = batch["label"].to(device, non_blocking=non_blocking)
        generator = torch.Generator().manual_seed(int(batch["seed"][0]))
        timesteps = torch.randint(self.scheduler.num_train_timesteps, (len(x0),), generator=generator).to(device)
        epsilon = torch.randn(x0.shape, generator=generator).to(device)
        return self.scheduler.add_noise(x0, epsilon, timesteps), epsilon, (timesteps,), {}


def autocast(device: torch.device) -> torch.autocast:
    """To bfloat16, where the hardware has it. The trainer's own `amp` covers only CUDA."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def mixed_precision(inputs: Tensor, network: nn.Module, timesteps: Tensor) -> Tensor:
    with autocast(inputs.device):
        return network(inputs, timesteps).float()


def log_error(prediction: Tensor, target: Tensor) -> Tensor:
    """The log of each patch's weighted squared error, so that a decibel gained counts the same at every noise level.

    The floor keeps empty patches, whose error can be driven to nothing, from outweighing tissue.
    """
    x0, weight = target.split(1, dim=1)
    return ((weight * (prediction - x0) ** 2).mean(dim=(1, 2, 3)) + 0.01).log()
