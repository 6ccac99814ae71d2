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
        for module in list(self.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.GroupNorm):
                    setattr(module, name, nn.Identity())
                elif isinstance(child, nn.SiLU):
                    setattr(module, name, nn.ReLU())
        nn.init.normal_(self.class_embedding.weight, std=0.3)

    def forward(self, x: Tensor, timesteps: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """`timesteps` are scheduler indices, t - 1. The zoo's checks pass none, and get that of raw speckle."""
        if timesteps is None:
            timesteps = torch.full((len(x),), 45, device=x.device)
        sigma = self.sigmas[timesteps].view(-1, 1, 1, 1)
        y = x[:, :1] * (1 + sigma**2).sqrt()
        level = smooth(y)
        m = F.interpolate(level, scale_factor=2, mode="bilinear")
        z = (y - m) / sigma
        present = ~x[:, 1:, :1, :1].isnan()
        context = discount_nulls((x[:, 1:] - m) / sigma).nan_to_num(0.0)
        features = F.pixel_unshuffle(torch.cat([z / 2, discount_nulls(z), context], dim=1), 2)
        features = torch.cat([features, (level + 0.2) / (sigma**2 + 0.02).sqrt()], dim=1)
        features = features.contiguous(memory_format=torch.channels_last)
        heads = super().forward(features, timesteps, class_labels=present.sum(dim=(1, 2, 3)))
        gate, correction = F.pixel_shuffle(heads.float().contiguous(), 2).split(1, dim=1)
        gate = gate + 1 / (1 + (sigma / 0.05) ** 2)  # starts open for clean scans
        return m + sigma * (gate * z + correction / 2)
