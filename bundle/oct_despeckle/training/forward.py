"""A training step's forward half: the forward process as `prepare_batch`, and the network's pass."""

from typing import Any

import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor, nn

from oct_despeckle.diffusion.schedule import noise_levels
from oct_despeckle.distributed import has_bfloat16
from oct_despeckle.errors import check_number
from oct_despeckle.training.anatomy import RADIUS

Batch = tuple[Tensor, Tensor, tuple[Tensor], dict[str, Any]]


class SpeckleForward:
    """xₜ = √ᾱₜ·x₀ + √(1 - ᾱₜ)·ε, where ε is the patch's own speckle and t is the step that matches its strength.

    The target has four channels: x₀, each pixel's weight in the loss, σₜ, and the detail that lasts across scans.
    Lesions weigh `lesion_weight` more, and `context_lesion_weight` more where there are neighbours, which pull towards
    erasing a lesion or copying one.
    """

    def __init__(
        self,
        *,
        scheduler: DDPMScheduler,
        neighbours: int,
        stride: int,
        lesion_weight: float = 0,
        context_lesion_weight: float = 0,
    ) -> None:
        check_number("neighbours", neighbours, 0, 2 * RADIUS)
        self.scheduler, self.sigmas, self.stride = scheduler, noise_levels(scheduler)[1:], stride
        self.nearest = slice(1 + RADIUS - neighbours // 2, 1 + RADIUS + neighbours // 2)
        self.lesion_weights = (lesion_weight, context_lesion_weight)

    def _trimmed(self, batch: dict[str, Tensor], key: str) -> Tensor:
        """Less the first patch's `trim`, and whatever else the network's stride does not divide."""
        sides = torch.tensor(batch[key].shape[2:]) - (batch["trim"][0] if "trim" in batch else 0)
        rows, columns = (sides // self.stride * self.stride).tolist()
        return batch[key][:, :, :rows, :columns]

    def __call__(self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False) -> Batch:
        timesteps = (self.sigmas - batch["sigma"].view(-1, 1)).abs().argmin(dim=1)
        patches = [self._trimmed(batch, key) for key in ("image", "label", "lesions", "lasting")]
        image, x0, lesions, lasting, sigma, timesteps = (
            tensor.to(device, non_blocking=non_blocking) for tensor in (*patches, self.sigmas[timesteps], timesteps)
        )
        sigma = sigma.view(-1, 1, 1, 1)
        x = self.scheduler.add_noise(x0, (image[:, :1] - x0) / sigma, timesteps)
        inputs = torch.cat([x, image[:, self.nearest]], dim=1)
        alone = inputs[:, 1:, :1, :1].isnan().all(dim=1, keepdim=True)
        weight = 1 + torch.where(alone, *self.lesion_weights) * lesions
        return inputs, torch.cat([x0, weight, sigma.expand_as(x0), lasting], dim=1), (timesteps,), {}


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
