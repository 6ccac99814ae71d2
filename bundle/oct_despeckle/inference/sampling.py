"""The reverse steps that a user asked for, taken on a prepared batch."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

from oct_despeckle.batches import upload
from oct_despeckle.diffusion import samplers
from oct_despeckle.diffusion.denoiser import Denoiser
from oct_despeckle.diffusion.noise import NoiseSource
from oct_despeckle.diffusion.schedule import alpha_bars
from oct_despeckle.errors import InputError, check_number

#: Errors are this much larger in real eyes than in the simulated ones, which have less fine texture.
REAL_EYES_MARGIN = 1.15


class Chain(NamedTuple):
    """The scan is taken for x at step `start`, and the result is x at step `stop`."""

    start: int
    stop: int


@dataclass(frozen=True)
class Sampling:
    scheduler: DDPMScheduler
    noise: NoiseSource
    sampler: str
    steps: int
    eta: float
    seed: int

    def __post_init__(self) -> None:
        check_number("steps", self.steps, 1, self.scheduler.num_train_timesteps)
        check_number("eta", self.eta, 0.0, 1.0)
        check_number("seed", self.seed, 0, 2**63)
        if self.sampler not in ("ddim", "ddpm"):
            raise InputError(f"sampler must be ddim or ddpm, not {self.sampler!r}")
        if self.sampler == "ddpm" and (self.steps, self.eta) != (1, 0):
            raise InputError("steps and eta belong to the ddim sampler; ddpm visits every step")

    def passes(self, chain: Chain) -> int:
        """How many times the network runs for each scan."""
        length = max(chain.start - chain.stop, 1)
        return length if self.sampler == "ddpm" else min(self.steps, length)

    def run(self, denoiser: Denoiser, scans: Tensor, chain: Chain, indices: range) -> Tensor:
        """The result, in the units of x₀. Each scan has its own noise generator, so batching changes nothing."""
        generators = cache(lambda: [np.random.default_rng([self.seed, index]) for index in indices])

        def noise() -> Tensor:
            return upload(
                np.stack([self.noise(rng, scans.shape[1:]) for rng in generators()], dtype=np.float32), scans.device
            )

        schedule = alpha_bars(self.scheduler)
        x = scans * float(schedule[chain.start].sqrt())
        if chain.start == chain.stop:
            denoiser(x, chain.start)  # only the standard error is wanted
            return scans
        arguments = (denoiser, x, chain.start, schedule, noise)
        if self.sampler == "ddpm":
            x = samplers.ddpm(*arguments, variance_type=self.scheduler.variance_type, stop=chain.stop)
        else:
            x = samplers.ddim(*arguments, steps=self.steps, eta=self.eta, stop=chain.stop)
        return x / float(schedule[chain.stop].sqrt())


def standard_error(result: Tensor, denoiser: Denoiser) -> Tensor:
    """Of `result`, whichever sampler made it: the error of the first x̂₀, and how far the result lies from that."""
    assert denoiser.first is not None
    best, stated = denoiser.first.split(1, dim=1)
    return torch.hypot(REAL_EYES_MARGIN * stated, result - best)
