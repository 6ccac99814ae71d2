"""The one inferer behind every door. It plans a volume, then prepares, samples and restores it a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

from oct_despeckle.align.depth import SMALLEST_SIDE
from oct_despeckle.arrays import Array
from oct_despeckle.batches import CPU, Download, empty_like
from oct_despeckle.diffusion.denoiser import Denoiser
from oct_despeckle.diffusion.needs import needs_of
from oct_despeckle.diffusion.noise import NOISE_SOURCES
from oct_despeckle.diffusion.schedule import nearest_step
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.inference.engines import Engine, pick_engine, pick_precision
from oct_despeckle.inference.padding import padded_shape
from oct_despeckle.inference.planning import Load, Plan, split, working_device
from oct_despeckle.inference.preparation import Chunk
from oct_despeckle.inference.restoring import Outputs, restore
from oct_despeckle.inference.sampling import Chain, Sampling, standard_error
from oct_despeckle.intensity.scale import Scale
from oct_despeckle.workers import count_workers, in_parallel

#: Told how many scans were just finished.
type Progress = Callable[[int], object]
#: Some consecutive scans of a volume, and their results.
type Finished = tuple[range, Download]


@dataclass
class DespeckleResult:
    scans: Any  # an array, or a tensor for a volume that is one
    error: Any  # one standard error for each pixel, as float32, or None if it was not asked for
    t: int  # the reverse steps taken
    scale: Scale
    facts: dict[str, Any] = field(default_factory=dict)  # for a provenance record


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
        volumes: Any = inputs.detach().as_subclass(Tensor) if inputs.is_cuda else inputs.numpy(force=True)
        outputs = empty_like(volumes)
        runs = [
            self.despeckle(volume, network, meta.get("progress"), out, scale=meta.get("scale"))
            for volume, out in zip(volumes, outputs, strict=True)
        ]
        output = MetaTensor(torch.as_tensor(outputs, device=inputs.device))
        output.meta |= {**meta, "runs": runs}
        return output

    def check(self, network: DiffusionModelUNet) -> None:
        if self.uncertainty and not needs_of(network).states_error:
            raise InputError(
                "this model has no uncertainty: it is from release 0.2.0 or the paper's recipe. Use the shipped model, "
                "or one adapted from it"
            )

    def fit_scale(self, volume: Array | Tensor, stated: str | None, device: torch.device = CPU) -> Scale:
        """What the file states comes before the `scale` setting, which serves the files that state nothing."""
        return self.scale(volume, device=device, **({"scale": stated} if stated else {}))

    def noise_step(self, scale: Scale) -> int:
        """The t that matches the noise of the volume that `scale` was fitted to."""
        return nearest_step(self.scheduler, scale.noise)

    def _chain(self, own_step: int) -> Chain:
        """A network trained on speckle starts at the scan's own step. The paper's starts wherever it is told to."""
        asked = own_step if self.t == "auto" else int(self.t)
        level = own_step if self.knows_speckle else asked
        start = max(level, 1)  # there is no network at step 0, and a clean scan may still be asked for its error
        return Chain(start, start - min(asked, level))

    def _plan(self, volume: Array | Tensor, network: DiffusionModelUNet, count: int, stated: str | None) -> Plan:
        """For `count` of the volume's scans."""
        needs, device = needs_of(network), working_device(next(network.parameters()).device)
        scale = self.fit_scale(volume, stated, device)
        size = scale.unit_shape(volume.shape[1:])
        shape = padded_shape(size, self.pad_to, needs)
        radius = needs.neighbours // 2 if self.context and len(volume) > 1 and min(size) >= SMALLEST_SIDE else 0
        load = Load.suiting(device, count, shape[0] * shape[1], radius, self.batch_size)
        return Plan(scale, self._chain(self.noise_step(scale)), size, shape, radius, device, load)

    def despeckle(
        self,
        volume: Array | Tensor,
        network: DiffusionModelUNet,
        progress: Progress | None = None,
        out: Array | Tensor | None = None,
        only: range | None = None,
        scale: str | None = None,
        parallel: bool = True,
    ) -> DespeckleResult:
        """Despeckle the volume, or `only` some consecutive scans of it, into `out` or a new one of its kind.

        `scale` is "log" or "linear" if the file says so. Without `parallel`, it starts no workers.
        """
        self.check(network)
        wanted = only or range(len(volume))
        scans = empty_like(volume[: len(wanted)]) if out is None else out
        outputs = Outputs(scans, empty_like(scans, as_float32=True) if self.uncertainty else None, wanted.start)
        # A caller's mixed precision must not reach scaling and alignment.
        with torch.autocast(working_device(next(network.parameters()).device).type, enabled=False):
            plan = self._plan(volume, network, len(wanted), scale)
            plan = plan if parallel else replace(plan, load=plan.load.alone())
            result = DespeckleResult(scans, outputs.error, plan.chain.start - plan.chain.stop, plan.scale)
            if result.t or self.uncertainty:
                result.facts = self._run(volume, network, plan, outputs, progress or (lambda _: None))
            if not result.t:
                result.scans[...] = volume[wanted.start : wanted.stop]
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
        self, volume: Array | Tensor, network: DiffusionModelUNet, plan: Plan, outputs: Outputs, progress: Progress
    ) -> dict[str, Any]:
        """Fills the outputs, and returns the facts for a record."""
        wanted = range(outputs.first, outputs.first + len(outputs.scans))
        pixels = len(wanted) * plan.shape[0] * plan.shape[1] * self.sampling.passes(plan.chain)
        engine = pick_engine(network, self.precision, pixels, plan.crew.workers)
        finished = _in_chunks(volume, wanted, plan, partial(self._batch, network, engine, outputs))
        for indices, download in _one_behind(finished) if plan.device.type == "cuda" else finished:
            outputs.receive(indices, download)
            progress(len(indices))
        used = round(outputs.trust / len(wanted), 1)
        return {"neighbours_used": used, "engine": engine.name, "precision": engine.precision}

    @torch.inference_mode()
    def _batch(
        self, network: DiffusionModelUNet, engine: Engine, outputs: Outputs, chunk: Chunk, indices: range
    ) -> Finished:
        plan, batch = chunk.plan, chunk.prepare(indices, network)
        denoiser = Denoiser(engine, self.scheduler, batch.context)
        clean = self.sampling.run(denoiser, batch.scans, plan.chain, indices)
        maps = torch.cat([clean, standard_error(clean, denoiser)], dim=1) if self.uncertainty else clean
        maps = maps[:, :, : plan.size[0], : plan.size[1]].to(plan.device)
        return indices, outputs.send(maps, restore(maps, chunk.originals(indices), plan.scale), batch.trust)


def _in_chunks(
    volume: Array | Tensor, wanted: range, plan: Plan, work: Callable[[Chunk, range], Finished]
) -> Iterator[Finished]:
    """Every batch in order. When a GPU runs out of memory, the rest is done half as much at a time."""
    while wanted:
        scans = wanted[: plan.load.chunk]
        try:
            batches = split(scans, plan.load.batch)
            for finished in in_parallel(partial(work, Chunk(volume, scans, plan)), batches, plan.crew.workers):
                wanted = wanted[len(finished[0]) :]
                yield finished
        except torch.OutOfMemoryError:
            plan = replace(plan, load=plan.load.halved(len(wanted)))


def _one_behind(batches: Iterator[Finished]) -> Iterator[Finished]:
    """Each batch once the next has been started, so that a GPU has work while the host stores a result."""
    waiting = next(batches)
    for batch in batches:
        yield waiting
        waiting = batch
    yield waiting
