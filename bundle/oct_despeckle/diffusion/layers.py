"""The pieces that our networks add to MONAI's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: Without norms, plain ReLUs go dead in training.
LEAK = 0.1


def smooth(image: Tensor) -> Tensor:
    """A cheap blur of (batch, 1, rows, columns), at half resolution; its sigma is about 1.5 by 2 full-size pixels."""
    half = F.pad(F.avg_pool2d(image, 2), (2, 2, 1, 1), mode="replicate")
    half = (half[..., :-2, :] + half[..., 2:, :]) / 4 + half[..., 1:-1, :] / 2
    ends, sides = half[..., :-4] + half[..., 4:], half[..., 1:-3] + half[..., 3:-1]
    return (ends + 4 * sides + 6 * half[..., 2:-2]) / 16


def discount_nulls(z: Tensor) -> Tensor:
    """Flatten the long dark tail of log speckle, which says little of the tissue: near the score of its likelihood."""
    return F.elu(z - 0.5) + 0.1 * z + 0.3


def enlarge(half: Tensor) -> Tensor:
    """Bilinear doubling of one channel, as a convolution, which OpenVINO runs several times faster."""
    taps = half.new_tensor([[0.25, 0.75, 0], [0, 0.75, 0.25]])
    kernels = (taps[:, None, :, None] * taps[None, :, None, :]).reshape(4, 1, 3, 3)
    with torch.autocast(half.device.type, enabled=False):
        return F.pixel_shuffle(F.conv2d(F.pad(half, (1, 1, 1, 1), mode="replicate"), kernels), 2)


class LastUpBlock(nn.Module):
    """MONAI's upsampling, concatenation and residual block, in an order that moves far less memory.

    Both of the block's inputs go through 1 x 1 kernels, which commute with nearest-neighbour upsampling. So the coarse
    features are convolved first and enlarged afterwards, and nothing is concatenated.
    """

    def __init__(self, resnets: nn.ModuleList, coarse_channels: int) -> None:
        super().__init__()
        self.resnets, self.split = resnets, coarse_channels

    def _merge(self, conv: nn.Conv2d, coarse: Tensor, fine: Tensor, shift: Tensor | float) -> Tensor:
        enlarged = F.interpolate(F.conv2d(coarse, conv.weight[:, : self.split], conv.bias) + shift, scale_factor=2)
        return F.conv2d(fine, conv.weight[:, self.split :]) + enlarged

    def forward(self, hidden_states: Tensor, res_hidden_states_list: list[Tensor], temb: Tensor, **_: Any) -> Tensor:
        block: Any = self.resnets[0]
        coarse, (fine,) = hidden_states, res_hidden_states_list
        activate = block.nonlinearity
        step = block.time_emb_proj(activate(temb))[:, :, None, None]
        inner = self._merge(block.conv1, activate(coarse), activate(fine), step)
        return block.conv2(activate(inner)) + self._merge(block.skip_connection.conv, coarse, fine, 0.0)
