"""The adapter between a step t and a noise level. Step t is scheduler index t - 1, and step 0 is the clean image."""

import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor


def alpha_bars(scheduler: DDPMScheduler) -> Tensor:
    """ᾱ₀ = 1, ᾱ₁ … ᾱ_T, indexed by t."""
    return torch.cat([torch.ones(1), scheduler.alphas_cumprod.float().cpu()])


def noise_levels(scheduler: DDPMScheduler) -> Tensor:
    """σₜ = √((1 - ᾱₜ)/ᾱₜ), the noise in xₜ/√ᾱₜ, indexed by t."""
    return (1 / alpha_bars(scheduler) - 1).sqrt()


def nearest_step(scheduler: DDPMScheduler, sigma: float) -> int:
    """The t whose noise level is closest to `sigma`, in [-1, 1] units."""
    return int((noise_levels(scheduler) - sigma).abs().argmin())
