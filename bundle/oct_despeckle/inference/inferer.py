"""The one inferer behind every door. It plans a volume, then prepares, samples and restores it a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

from oct_despeckle.align.neighbours import Neighbourhood
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.diffusion.denoiser import Denoiser
from oct_despeckle.diffusion.needs import needs_of
from oct_despeckle.diffusion.noise import NOISE_SOURCES
from oct_despeckle.diffusion.schedule import nearest_step
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.inference.engines import pick_engine, pick_precision
from oct_despeckle.inference.padding import padded_shape
from oct_despeckle.inference.preparation import prepare
from oct_despeckle.inference.sampling import Chain, Sampling, standard_error
from oct_despeckle.intensity.scale import Scale
from oct_despeckle.workers import count_workers, in_parallel

#: Told how many scans were just finished.
type Progress = Callable[[int], object]
#: A CPU is quickest when a batch stays near its cache, and a GPU when it is full.
BATCH_PIXELS = {"cpu": 300_000, "cuda": 2_000_000}
#: The standard deviation of what rounding to whole numbers adds.
ROUNDING_ERROR = np.float32(12**-0.5)


@dataclass
class DespeckleResult:
    scans: Array
    error: Floats | None  # one standard error for each pixel, if it was asked for
    t: int  # the reverse steps taken
    scale: Scale
    facts: dict[str, Any] = field(default_factory=dict)  # for a provenance record


@dataclass(frozen=True)
class Plan:
    """Everything that is decided once for a volume."""

    chain: Chain
    size: tuple[int, ...]  # of a scaled scan
    shape: tuple[int, ...]  # of a padded one
    radius: int
    batches: list[range]
    workers: int


class DespeckleInferer(Inferer):
    """Despeckles (scans, rows, columns), and returns the same shape, dtype and grey scale.

    Args:
        scheduler: the schedule that the network was trained with.
        noise: the kind of noise that it was trained with, which stochastic samplers draw.
        scale: fits the mapping from a volume's grey levels to [-1, 1]. A file's own scale comes as `scale=`.
        pad_to: the least size of a padded scan.
        t: how many reverse steps to take, or "auto" for as many as the scan's noise has.
        sampler: "ddim", with `steps` network passes and `eta` from 0 to 1, or "ddpm", with one for each step.
        context: whether neighbouring scans may help.
        uncertainty: whether to give a standard error for each pixel too.
        seed: with a scan's position, it fixes the noise drawn for that scan.
        batch_size: scans in a network pass, or None to suit the device.
        precision: "auto", "float32", "bfloat16" or "float16".
    """

    def __init__(
        self,
        *,
        scheduler: DDPMScheduler,
        noise: str,
        scale: Callable[..., Scale],
        pad_to: int,
        t: int | str,
        sampler: str,
        steps: int,
        eta: float,
        context: bool,
        uncertainty: bool,
        seed: int,
        batch_size: int | None,
        precision: str,
    ) -> None:
        if t != "auto":
            check_number("t", t, 0, scheduler.num_train_timesteps, also="auto")
        check_number("pad_to", pad_to, 0, 8192)
        if batch_size is not None:
            check_number("batch_size", batch_size, 1, 4096)
        for name, value in (("context", context), ("uncertainty", uncertainty)):
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
        pick_precision(precision, torch.device("cpu"))
        self.sampling = Sampling(scheduler, NOISE_SOURCES[noise], sampler, steps, eta, seed)
        self.scheduler, self.scale, self.pad_to, self.t = scheduler, scale, pad_to, t
        self.context, self.uncertainty, self.batch_size, self.precision = context, uncertainty, batch_size, precision
        self.knows_speckle = noise == "speckle"

    @property
    def settings(self) -> dict[str, Any]:
        """Whatever a user can set here that changes the result."""
        sampling = {name: getattr(self.sampling, name) for name in ("sampler", "steps", "eta", "seed")}
        return sampling | {name: getattr(self, name) for name in ("t", "context", "pad_to", "precision")}

    def __call__(self, inputs: Tensor, network: DiffusionModelUNet) -> MetaTensor:  # type: ignore[override]
        """MONAI's contract: a batch of volumes, (batch, scans, rows, columns).

        The metadata may hold the file's "scale" and a "progress" callback. The output's gains "runs", each volume's
        `DespeckleResult`.
        """
        meta = inputs.meta if isinstance(inputs, MetaTensor) else {}
        volumes = inputs.detach().cpu().numpy()
        outputs = np.empty_like(volumes)
        runs = [
            self.despeckle(volume, network, meta.get("progress"), out, scale=meta.get("scale"))
            for volume, out in zip(volumes, outputs, strict=True)
        ]
        output = MetaTensor(torch.from_numpy(outputs).to(inputs.device))
        output.meta |= {**meta, "runs": runs}
        return output

    def check(self, network: DiffusionModelUNet) -> None:
        if self.uncertainty and not needs_of(network).states_error:
            raise InputError(
                "this model has no uncertainty: it is from release 0.2.0 or the paper's recipe. Use the shipped model, "
                "or one adapted from it"
            )

    def fit_scale(self, volume: Array, stated: str | None) -> Scale:
        """What the file states comes before the `scale` setting, which serves the files that state nothing."""
        return self.scale(volume, scale=stated) if stated else self.scale(volume)

    def noise_step(self, scale: Scale) -> int:
        """The t that matches the noise of the volume that `scale` was fitted to."""
        return nearest_step(self.scheduler, scale.noise)

    def _chain(self, own_step: int) -> Chain:
        """A network trained on speckle starts at the scan's own step. The paper's starts wherever it is told to."""
        asked = own_step if self.t == "auto" else int(self.t)
        level = own_step if self.knows_speckle else asked
        start = max(level, 1)  # there is no network at step 0, and a clean scan may still be asked for its error
        return Chain(start, start - min(asked, level))

    def _plan(self, volume: Array, scale: Scale, network: DiffusionModelUNet, wanted: range, parallel: bool) -> Plan:
        needs, size = needs_of(network), scale.unit_shape(volume.shape[1:])
        rows, columns = shape = padded_shape(size, self.pad_to, needs)
        fitting = BATCH_PIXELS.get(next(network.parameters()).device.type, 0) // (rows * columns)
        batch_size = self.batch_size or max(1, fitting)
        batches = [range(start, min(start + batch_size, wanted.stop)) for start in wanted[::batch_size]]
        radius = needs.neighbours // 2 if self.context and len(volume) > 1 else 0
        workers = count_workers(len(batches), rows * columns * batch_size) if parallel else 1
        return Plan(self._chain(self.noise_step(scale)), size, shape, radius, batches, workers)

    def despeckle(
        self,
        volume: Array,
        network: DiffusionModelUNet,
        progress: Progress | None = None,
        out: Array | None = None,
        only: range | None = None,
        scale: str | None = None,
        parallel: bool = True,
    ) -> DespeckleResult:
        """Despeckle the volume, or `only` some consecutive scans of it, into `out` or a new array.

        `scale` is "log" or "linear" if the file says so. Without `parallel`, it starts no workers.
        """
        self.check(network)
        wanted = only or range(len(volume))
        fitted = self.fit_scale(volume, scale)
        plan = self._plan(volume, fitted, network, wanted, parallel)
        scans = np.empty_like(volume[: len(wanted)], subok=False) if out is None else out
        error = np.empty(scans.shape, np.float32) if self.uncertainty else None
        result = DespeckleResult(scans, error, plan.chain.start - plan.chain.stop, fitted)
        if result.t or self.uncertainty:
            self._run(volume, network, plan, result, progress or (lambda _: None))
        if not result.t:
            scans[...] = volume[wanted.start : wanted.stop]
        return result

    def despeckle_many(
        self, volumes: Sequence[Array], network: DiffusionModelUNet, scales: Sequence[str | None]
    ) -> Iterator[DespeckleResult | InputError]:
        """Small volumes of any sizes, side by side, since one alone cannot keep several cores busy."""
        workers = count_workers(2 * len(volumes), max((volume[0].size for volume in volumes), default=1))

        def one(index: int) -> DespeckleResult | InputError:
            try:
                return self.despeckle(volumes[index], network, scale=scales[index], parallel=workers == 1)
            except InputError as error:
                return error

        return in_parallel(one, range(len(volumes)), workers)

    def _run(
        self,
        volume: Array,
        network: DiffusionModelUNet,
        plan: Plan,
        result: DespeckleResult,
        progress: Progress,
    ) -> None:
        pixels = len(result.scans) * plan.shape[0] * plan.shape[1] * self.sampling.passes(plan.chain)
        engine = pick_engine(network, self.precision, pixels, plan.workers)
        held = 2 * plan.radius + 2 * plan.workers * len(plan.batches[0])
        around = Neighbourhood(lambda index: result.scale.to_unit(volume[index]), len(volume), held)
        ready = partial(prepare, around, network=network, shape=plan.shape, radius=plan.radius, t=plan.chain.start)

        @torch.inference_mode()
        def work(indices: range) -> float:
            try:
                batch = ready(indices)
                denoiser = Denoiser(engine, self.scheduler, batch.context)
                clean = self.sampling.run(denoiser, batch.scans, plan.chain, indices)
                maps = torch.cat([clean, standard_error(clean, denoiser)], dim=1) if self.uncertainty else clean
            except torch.OutOfMemoryError:
                if len(indices) == 1:
                    raise MemoryError("the GPU has no room for one scan of this size; pass --device cpu") from None
            else:
                maps = maps[:, :, : plan.size[0], : plan.size[1]]
                _restore(maps.cpu().numpy(), volume, indices, result, plan.batches[0].start)
                return batch.neighbours_used
            return work(indices[: len(indices) // 2]) + work(indices[len(indices) // 2 :])

        used = 0.0
        for indices, trust in zip(plan.batches, in_parallel(work, plan.batches, plan.workers), strict=True):
            used += trust
            progress(len(indices))
        result.facts = {
            "neighbours_used": round(used / len(result.scans), 1),
            "engine": engine.name,
            "precision": engine.precision,
        }


def _restore(maps: Floats, volume: Array, indices: range, result: DespeckleResult, first: int) -> None:
    """Put a batch's results, and their errors if `maps` has a second channel, on the input's grey scale."""
    if not np.isfinite(maps).all():
        raise InputError(f"scan {indices[0] + 1} has values too far outside the volume's range to despeckle")
    for index, (clean, *error) in zip(indices, maps, strict=True):
        result.scans[index - first] = result.scale.restore(clean, volume[index])
        if result.error is not None:
            stated = result.scale.restore_error(error[0], clean, volume[index])
            result.error[index - first] = stated if volume.dtype.kind == "f" else np.hypot(stated, ROUNDING_ERROR)
