"""Scans as the network takes them: on its device, scaled, padded, and with the neighbours aligned and weighed."""

from typing import NamedTuple

import torch
from monai.networks.nets import DiffusionModelUNet
from torch import Tensor

from oct_despeckle.align.neighbours import Neighbourhood
from oct_despeckle.arrays import Array
from oct_despeckle.batches import empty_floats, upload
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.trust import offsets
from oct_despeckle.inference.padding import reflect_into_margins
from oct_despeckle.inference.planning import Plan
from oct_despeckle.intensity.measured import Measured


class Prepared(NamedTuple):
    scans: Tensor  # (batch, 1, rows, columns), in [-1, 1]
    context: tuple[Tensor, ...]  # what else the network takes, before the timesteps
    trust: Tensor  # (batch,): in each scan's neighbours together


class Chunk:
    """The `wanted` scans of a volume and their neighbours: uploaded at once, scaled, and aligned with each other."""

    def __init__(self, volume: Array | Tensor, wanted: range, plan: Plan) -> None:
        self.plan, self.first = plan, max(wanted.start - plan.radius, 0)
        stored = upload(volume[self.first : wanted.stop + plan.radius], plan.device)
        unit = empty_floats((len(stored), *plan.size), plan.device)

        def scale(part: slice) -> Measured:
            measured = Measured.of(stored[part])
            unit[part] = plan.scale.to_unit_batch(measured)
            return measured

        self.measured = Measured.joined(stored, plan.crew.each(scale, len(stored), stored[0].numel()))
        self.scans = Neighbourhood(unit, self._local(wanted), offsets(plan.radius), plan.crew) if plan.radius else unit

    def _local(self, indices: range) -> range:
        return range(indices.start - self.first, indices.stop - self.first)

    def originals(self, indices: range) -> Measured:
        return self.measured[indices.start - self.first : indices.stop - self.first]

    def _stacks(self, indices: range) -> tuple[Tensor, Tensor | None]:
        """Each scan and then its aligned neighbours, padded, and which of those exist."""
        plan, local, (rows, columns) = self.plan, self._local(indices), self.plan.size
        images, present = empty_floats((len(local) * (1 + 2 * plan.radius), *plan.shape), plan.device), None
        if isinstance(self.scans, Neighbourhood):
            present = self.scans.stack(local, images[:, :rows, :columns])
        else:
            images[:, :rows, :columns] = self.scans[local.start : local.stop]
        reflect_into_margins(images, rows, columns)
        return images.unflatten(0, (len(local), -1)), present

    def prepare(self, indices: range, network: DiffusionModelUNet) -> Prepared:
        device = next(network.parameters()).device
        stacks, present = self._stacks(indices)
        stacks = stacks.to(device)
        scans, no_trust = stacks[:, :1], stacks.new_zeros(len(stacks))
        if not isinstance(network, CompactUNet):
            return Prepared(scans, (), no_trust)
        if present is None:
            return Prepared(scans, network.no_context(scans), no_trust)
        timesteps = torch.full((len(indices),), self.plan.chain.start - 1, device=device)
        context, trust = network.weigh(stacks, present.to(device), timesteps)
        return Prepared(scans, context, trust.sum(dim=1))
