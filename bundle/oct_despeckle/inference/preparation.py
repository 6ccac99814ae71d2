"""A batch of scans as the network takes it: scaled, padded, on its device, and with the neighbours weighed."""

from typing import NamedTuple

import numpy as np
import torch
from monai.networks.nets import DiffusionModelUNet
from torch import Tensor

from oct_despeckle.align.neighbours import Neighbourhood
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.trust import offsets
from oct_despeckle.inference.padding import reflect_into_margins


class Prepared(NamedTuple):
    scans: Tensor  # (batch, 1, rows, columns), in [-1, 1]
    context: tuple[Tensor, ...]  # what else the network takes, before the timesteps
    neighbours_used: float  # the trust in the neighbours, summed over them and over the batch


def _stack(around: Neighbourhood, indices: range, shape: tuple[int, ...], radius: int) -> tuple[Tensor, Tensor]:
    """Each scan and then its aligned neighbours, and which of those exist."""
    stacks = np.empty((len(indices), 1 + 2 * radius, *shape), np.float32)
    present = np.zeros((len(indices), 2 * radius), bool)
    for index, channels, exists in zip(indices, stacks, present, strict=True):
        pixels = around.scan(index).pixels
        inside = channels[:, : pixels.shape[0], : pixels.shape[1]]
        inside[0] = pixels
        exists[:] = [around.align(index, offset, out) for offset, out in zip(offsets(radius), inside[1:], strict=True)]
        inside[1:][~exists] = 0
        reflect_into_margins(channels, *pixels.shape)
    return torch.from_numpy(stacks), torch.from_numpy(present)


def prepare(
    around: Neighbourhood, indices: range, network: DiffusionModelUNet, *, shape: tuple[int, ...], radius: int, t: int
) -> Prepared:
    """The scans `indices`, padded to `shape`, with `radius` neighbours on each side and noise of step `t`."""
    device = next(network.parameters()).device
    stacks, present = (tensor.to(device) for tensor in _stack(around, indices, shape, radius))
    scans = stacks[:, :1]
    if not isinstance(network, CompactUNet):
        return Prepared(scans, (), 0.0)
    if not present.any():
        return Prepared(scans, network.no_context(scans), 0.0)
    context, trust = network.weigh(stacks, present, torch.full((len(indices),), t - 1, device=device))
    return Prepared(scans, context, float(trust.sum()))
