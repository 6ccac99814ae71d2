"""The one inferer behind every door: scale, align, pad, sample and restore, a few scans at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

from oct_despeckle.align.context import Scan, gather_context
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.diffusion import samplers
from oct_despeckle.diffusion.denoiser import denoise_step
from oct_despeckle.diffusion.noise import NOISE_SOURCES
from oct_despeckle.diffusion.schedule import alpha_bars, nearest_step, noise_levels
from oct_despeckle.diffusion.strength import temper
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.inference.engines import pick_engine, pick_precision
from oct_despeckle.inference.padding import padded_shape, reflect_into_margins
from oct_despeckle.intensity.noise import volume_noise
from oct_despeckle.intensity.scale import Scale, sample_scans
from oct_despeckle.workers import count_workers, in_parallel

#: Told how many scans were just finished.
Progress = Callable[[int], object]
#: A CPU is quickest when a batch stays near its cache, and a GPU when it is full.
BATCH_PIXELS = {"cpu": 300_000, "cuda": 2_000_000}


@dataclass(frozen=True)
class Despeckled:
    scans: Array
    t: int
    linear: bool  # the input was linear intensity, and was handled in the log domain


class DespeckleInferer(Inferer):
    """Despeckles (scans, rows, columns), and returns the same shape, dtype and grey scale.

    Args:
        scheduler: the schedule that the network was trained with.
        noise: the kind of noise that it was trained with, which stochastic samplers draw.
        scale: fits the mapping from a volume's grey levels to [-1, 1].
        pad_to: the least size of a padded scan.
        t: how many steps of noise to remove, or "auto" for as many as the scan has.
        sampler: "ddim", with `steps` network passes and `eta` from 0 to 1, or "ddpm", with one for each step.
        context: whether neighbouring scans may help.
        seed: with a scan's position, it fixes the noise drawn for that scan.
        batch_size: scans in a network pass, or None to suit the device.
        precision: "auto", "float32", "bfloat16" or "float16".
    """

    def __init__(
        self,
        *,
        scheduler: DDPMScheduler,
        noise: str,
        scale: Callable[[Array], Scale],
        pad_to: int,
        t: int | str,
        sampler: str,
        steps: int,
        eta: float,
        context: bool,
        seed: int,
        batch_size: int | None,
        precision: str,
    ) -> None:
        if t != "auto":
            check_number("t", t, 0, scheduler.num_train_timesteps, also="auto")
        check_number("steps", steps, 1, scheduler.num_train_timesteps)
        check_number("eta", eta, 0.0, 1.0)
        check_number("seed", seed, 0, 2**63)
        check_number("pad_to", pad_to, 0, 8192)
        if batch_size is not None:
            check_number("batch_size", batch_size, 1, 4096)
        if sampler not in ("ddim", "ddpm"):
            raise InputError(f"sampler must be ddim or ddpm, not {sampler!r}")
        if sampler == "ddpm" and (steps, eta) != (1, 0):
            raise InputError("steps and eta belong to the ddim sampler; ddpm visits every step")
        if not isinstance(context, bool | np.bool_):
            raise InputError(f"context must be True or False, not {context!r}")
        pick_precision(precision, torch.device("cpu"))
        self.scheduler, self.noise, self.scale, self.pad_to = scheduler, NOISE_SOURCES[noise], scale, pad_to
        self.reads_noise = noise == "speckle"
        self.t, self.sampler, self.steps, self.eta = t, sampler, steps, eta
        self.context, self.seed, self.batch_size, self.precision = context, seed, batch_size, precision

    @property
    def settings(self) -> dict[str, Any]:
        """Whatever a user can set that changes the result."""
        names = ("t", "sampler", "steps", "eta", "context", "seed", "pad_to", "precision")
        return {name: getattr(self, name) for name in names}

    def __call__(self, inputs: Tensor, network: DiffusionModelUNet) -> Tensor:  # type: ignore[override]
        """MONAI's contract, which Deploy uses: a batch of volumes, (batch, scans, rows, columns)."""
        return torch.from_numpy(np.stack([self.despeckle(volume, network).scans for volume in inputs.cpu().numpy()]))

    def noise_step(self, volume: Array, scale: Scale) -> int:
        """The t that matches the volume's noise."""
        return nearest_step(self.scheduler, volume_noise([scale.to_unit(scan) for scan in sample_scans(volume)]))

    def despeckle(
        self,
        volume: Array,
        network: DiffusionModelUNet,
        progress: Progress | None = None,
        out: Array | None = None,
        only: range | None = None,
    ) -> Despeckled:
        """Despeckle the volume, or `only` some consecutive scans of it, into `out` or a new array."""
        wanted = only or range(len(volume))
        scale = self.scale(volume)
        matched = self.noise_step(volume, scale)
        asked = matched if self.t == "auto" else int(self.t)
        result = np.empty_like(volume[: len(wanted)], subok=False) if out is None else out
        if asked == 0:
            result[...] = volume[wanted.start : wanted.stop]
            return Despeckled(result, 0, bool(scale.floor))

        t = max(asked, matched) if self.reads_noise else asked
        sigmas = noise_levels(self.scheduler).tolist()
        count, rows, columns = volume.shape
        shape, device = padded_shape((rows, columns), self.pad_to, network), next(network.parameters()).device
        area, passes = shape[0] * shape[1], t if self.sampler == "ddpm" else min(self.steps, t)
        batch_size = self.batch_size or max(1, BATCH_PIXELS.get(device.type, 0) // area)
        batches = [range(start, min(start + batch_size, wanted.stop)) for start in wanted[::batch_size]]
        workers = count_workers(len(batches), area * batch_size)
        engine = pick_engine(network, self.precision, len(wanted) * area * passes, workers)
        radius = getattr(network, "neighbours", 0) // 2
        scaled = lru_cache(maxsize=2 * radius + 2 * workers * batch_size)(
            lambda index: Scan(scale.to_unit(volume[index]))
        )

        def stack(index: int, channels: Floats) -> None:
            around = [other for other in range(index - radius, index + radius + 1) if other != index]
            neighbours = [scaled(other) if self.context and 0 <= other < count else None for other in around]
            channels[0, :rows, :columns] = scaled(index).pixels
            gather_context(scaled(index), neighbours, out=channels[1:, :rows, :columns])
            reflect_into_margins(channels, rows, columns)

        @torch.inference_mode()
        def work(indices: range) -> int:
            stacks = np.empty((len(indices), 1 + 2 * radius, *shape), np.float32)
            for index, channels in zip(indices, stacks, strict=True):
                stack(index, channels)
            batch = torch.from_numpy(stacks).to(device)
            denoiser = partial(denoise_step, inputs=batch, network=engine, scheduler=self.scheduler)
            clean = self._sample(denoiser, batch[:, :1], t, indices)[:, 0, :rows, :columns].cpu().numpy()
            if self.reads_noise and asked != matched:
                noisy = np.stack([scaled(index).pixels for index in indices])
                clean = temper(clean, noisy, asked=sigmas[asked], measured=sigmas[matched])
            if not np.isfinite(clean).all():
                raise InputError(f"scan {indices[0] + 1} has values too far outside the volume's range to despeckle")
            for index, scan in zip(indices, clean, strict=True):
                result[index - wanted.start] = scale.restore(scan, volume[index])
            return len(indices)

        for finished in in_parallel(work, batches, workers):
            if progress:
                progress(finished)
        return Despeckled(result, asked, bool(scale.floor))

    def _sample(self, denoiser: samplers.Denoiser, scans: Tensor, t: int, indices: range) -> Tensor:
        generators = [np.random.default_rng([self.seed, index]) for index in indices]

        def noise() -> Tensor:
            return torch.from_numpy(np.stack([self.noise(rng, scans.shape[1:]) for rng in generators])).to(scans)

        schedule = alpha_bars(self.scheduler)
        x = scans * float(schedule[t].sqrt())
        if self.sampler == "ddpm":
            return samplers.ddpm(denoiser, x, t, schedule, noise, variance_type=self.scheduler.variance_type)
        return samplers.ddim(denoiser, x, t, schedule, noise, steps=self.steps, eta=self.eta)
