"""The compact network: a half-resolution `DiffusionModelUNet` that predicts x₀ and sees only its surroundings."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor, nn

from oct_despeckle.diffusion.schedule import noise_levels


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


class CompactUNet(DiffusionModelUNet):
    """x̂₀ from xₜ and its aligned neighbours.

    It differs from its parent in three ways:

    - Each 2 x 2 block of pixels becomes four channels, which quarters the work, and the two finest levels merge their
      skip connections with 1 x 1 kernels.
    - Group norm and attention are taken out. They see the whole image, so a result would depend on how much
      background surrounds the retina.
    - With y = xₜ/√ᾱₜ and m a blur of y, it reads (y - m)/σₜ and returns m + g·(y - m) + σₜ·r, where the U-Net gives
      the gate g and the correction r. Clean scans (g = 1) and very noisy ones (g = 0) are then equally easy.

    Input is (batch, 1 + neighbours, rows, columns): xₜ, then the neighbours in the units of x₀. A missing neighbour
    is NaN throughout. Rows and columns must divide by `stride`.
    """

    #: Padding beyond this many pixels does not visibly change the result.
    reach = 16

    def __init__(
        self, *, scheduler: DDPMScheduler, channels: Sequence[int], num_res_blocks: Sequence[int], neighbours: int
    ) -> None:
        if num_res_blocks[0]:
            raise ValueError(f"the finest level must have 0 residual blocks, not {num_res_blocks[0]}")
        super().__init__(
            spatial_dims=2,
            in_channels=4 * (2 + neighbours) + 1,
            out_channels=8,
            channels=channels,
            num_res_blocks=num_res_blocks,
            attention_levels=[False] * len(channels),
            norm_num_groups=1,
            num_class_embeds=neighbours + 1,
        )
        self.neighbours = neighbours
        self.stride = 2 ** len(channels)
        self.sigmas: Tensor
        self.register_buffer("sigmas", noise_levels(scheduler)[1:], persistent=False)
        self.middle_block.attention = nn.Identity()
        up_blocks: list[Any] = list(self.up_blocks)
        for block in up_blocks[:-1]:
            block.upsampler.postconv = nn.Identity()  # the residual block after it convolves anyway
        for block in up_blocks[-2:]:
            for resnet in block.resnets:
                resnet.conv1 = nn.Conv2d(resnet.channels, resnet.out_channels, 1)
        up_blocks[-2].upsampler = None
        self.up_blocks[-1] = LastUpBlock(up_blocks[-1].resnets, channels[1])
        for module in list(self.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.GroupNorm):
                    setattr(module, name, nn.Identity())
                elif isinstance(child, nn.SiLU):
                    setattr(module, name, nn.LeakyReLU(0.1))  # without norms, plain ReLUs go dead in training
        nn.init.normal_(self.class_embedding.weight, std=0.3)

    def forward(self, x: Tensor, timesteps: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """`timesteps` are scheduler indices, t - 1. The zoo's checks pass none, and get that of raw speckle."""
        if timesteps is None:
            timesteps = torch.full((len(x),), 45, device=x.device)
        sigma = self.sigmas[timesteps].view(-1, 1, 1, 1)
        gain = (1 + sigma**2).sqrt()
        level = smooth(x[:, :1]) * gain
        m = enlarge(level)
        z = F.pixel_unshuffle((x[:, :1] * gain - m) / sigma, 2)
        # All channels go through one expression, which OpenVINO fuses into a single pass.
        present, gains = ~x[:, :, :1, :1].isnan(), torch.cat([gain, torch.ones_like(x[:, 1:, :1, :1])], dim=1)
        evidence = torch.where(present, discount_nulls((x * gains - m) / sigma), 0.0)
        brightness = (level + 0.2) / (sigma**2 + 0.02).sqrt()
        features = torch.cat([z / 2, F.pixel_unshuffle(evidence, 2), brightness], dim=1)
        features = features.contiguous(memory_format=torch.channels_last)
        heads = super().forward(features, timesteps, class_labels=present[:, 1:].sum(dim=(1, 2, 3)))
        gate, correction = heads.float().contiguous().split(4, dim=1)
        gate = gate + 1 / (1 + (sigma / 0.05) ** 2)  # starts open for clean scans
        return m + F.pixel_shuffle(sigma * (gate * z + correction / 2), 2)
