"""What a network needs of its input, and what it gives back."""

from typing import NamedTuple

from monai.networks.nets import DiffusionModelUNet

from oct_despeckle.diffusion.network import CompactUNet


class Needs(NamedTuple):
    stride: int  # rows and columns must divide by it
    reach: int | None  # the most padding that it has use for, or None if it sees the whole image
    neighbours: int  # on both sides together
    states_error: bool


def needs_of(network: DiffusionModelUNet) -> Needs:
    if isinstance(network, CompactUNet):
        return Needs(network.stride, network.reach, network.neighbours, network.states_error)
    return Needs(stride=2 ** (len(network.block_out_channels) - 1), reach=None, neighbours=0, states_error=False)
