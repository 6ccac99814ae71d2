"""The compact network: a half-resolution `DiffusionModelUNet` that predicts x₀ and sees only its surroundings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor, nn

from oct_despeckle.diffusion.kinship import measure_kinship
from oct_despeckle.diffusion.layers import LEAK, LastUpBlock, discount_nulls, enlarge, smooth
from oct_despeckle.diffusion.schedule import noise_levels

#: The scheduler index of raw speckle, for callers that pass none, as the zoo's checks do.
RAW_SPECKLE_INDEX = 45
#: Below about this σ a scan is as good as clean, and the gate on its own pixels starts open.
CLEAN_SIGMA = 0.05


class Context(NamedTuple):
    """What a network makes of a scan's neighbours."""

    images: Tensor  # (batch, channels, rows, columns), in the units of x₀
    trust: Tensor  # (batch, channels), from 0 to 1


class Reading(NamedTuple):
    """xₜ as the network reads it, with y = xₜ/√ᾱₜ."""

    sigma: Tensor  # σₜ, (batch, 1, 1, 1)
    blur: Tensor  # m, a blur of y
    z: Tensor  # (y - m)/σₜ, each 2 x 2 block as four channels
    brightness: Tensor  # m at half resolution, against the noise


class CompactUNet(DiffusionModelUNet):
    """x̂₀ from xₜ and its nearest aligned neighbours. It is the network of model format 1, and `VolumeUNet`'s base.

    Each 2 x 2 block of pixels becomes four channels, which quarters the work. With y = xₜ/√ᾱₜ and m a blur of y, it
    reads z = (y - m)/σₜ and returns m + σₜ·(g·z + r), where the U-Net gives the gate g and the correction r. Clean
    scans (g = 1) and very noisy ones (g = 0) are then equally easy. The two methods named `_drop…` are its other
    departures from MONAI's network.

    Input is (batch, 1 + neighbours, rows, columns): xₜ, then the neighbours in the units of x₀, or xₜ alone. A missing
    neighbour is NaN throughout. Rows and columns must divide by `stride`.
    """

    #: Padding beyond this many pixels does not visibly change the result.
    reach = 16
    #: Whether a second output channel holds the standard error of the first.
    states_error = False

    def __init__(
        self, *, scheduler: DDPMScheduler, channels: Sequence[int], num_res_blocks: Sequence[int], neighbours: int
    ) -> None:
        if num_res_blocks[0]:
            raise ValueError(f"the finest level must have 0 residual blocks, not {num_res_blocks[0]}")
        if neighbours < 0 or neighbours % 2:
            raise ValueError(f"neighbours counts both sides of a scan, so it must be even, not {neighbours}")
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
        self.neighbours = self.context_channels = neighbours
        self.stride = 2 ** len(channels)
        self.sigmas: Tensor
        self.register_buffer("sigmas", noise_levels(scheduler)[1:], persistent=False)
        self._drop_work_from_the_up_path()
        self._drop_whole_image_layers()
        nn.init.normal_(self.class_embedding.weight, std=0.3)

    def _drop_work_from_the_up_path(self) -> None:
        """No convolution after upsampling, since a residual block follows; 1 x 1 kernels at the two finest levels."""
        up_blocks: list[Any] = list(self.up_blocks)
        for block in up_blocks[:-1]:
            block.upsampler.postconv = nn.Identity()
        for block in up_blocks[-2:]:
            for resnet in block.resnets:
                resnet.conv1 = nn.Conv2d(resnet.channels, resnet.out_channels, 1)
        up_blocks[-2].upsampler = None
        self.up_blocks[-1] = LastUpBlock(up_blocks[-1].resnets, self.block_out_channels[1])

    def _drop_whole_image_layers(self) -> None:
        """Group norm and attention would make a result depend on how much background surrounds the retina."""
        self.middle_block.attention = nn.Identity()
        for module in list(self.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.GroupNorm):
                    setattr(module, name, nn.Identity())
                elif isinstance(child, nn.SiLU):
                    setattr(module, name, nn.LeakyReLU(LEAK))

    def forward(self, x: Tensor, timesteps: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """`timesteps` are scheduler indices, t - 1."""
        if timesteps is None:
            timesteps = torch.full_like(x[:, 0, 0, 0], RAW_SPECKLE_INDEX, dtype=torch.long)
        if x.shape[1] == 1:
            return self.estimate(x, *self.no_context(x), timesteps)
        sigma = self.sigmas[timesteps].view(-1, 1, 1, 1)
        scans = torch.cat([x[:, :1] * (1 + sigma**2).sqrt(), torch.where(x[:, 1:].isnan(), 0.0, x[:, 1:])], dim=1)
        with torch.autocast(x.device.type, enabled=False):
            context, _ = self.weigh(scans, ~x[:, 1:, 0, 0].isnan(), timesteps)
        return self.estimate(x[:, :1], *context, timesteps)

    def no_context(self, x: Tensor) -> Context:
        images = torch.zeros_like(x).repeat(1, self.context_channels, 1, 1)
        return Context(images, images[:, :, 0, 0].contiguous())

    def weigh(self, scans: Tensor, present: Tensor, timesteps: Tensor) -> tuple[Context, Tensor]:
        """The context of the first of `scans`, and the trust in each of the others, of which some are not `present`.

        These weights never learned to doubt a neighbour, so they get only those like the ones that they were trained
        on: of the same contrast, with noise of their own, and differing less in anatomy than they agree in detail.
        """
        kin = measure_kinship(scans)
        agreement = kin.shared_detail.clamp(0, 0.99)
        alike = (kin.persistence_across < 0.54 * (agreement / (1 - agreement) + 0.2)) & (kin.log_contrast.abs() < 0.25)
        independent = torch.maximum(kin.shared_noise, kin.noise_shared_inwards) < 0.4
        trust = (present & alike & independent).float()
        return Context(scans[:, 1:], trust), trust

    def read(self, x: Tensor, timesteps: Tensor) -> Reading:
        sigma = self.sigmas[timesteps].view(-1, 1, 1, 1)
        gain = (1 + sigma**2).sqrt()
        level = smooth(x) * gain
        blur = enlarge(level)
        z = F.pixel_unshuffle((x * gain - blur) / sigma, 2)
        return Reading(sigma, blur, z, (level + 0.2) / (sigma**2 + 0.02).sqrt())

    @staticmethod
    def features(reading: Reading, neighbours: Tensor, trust: Tensor) -> list[Tensor]:
        """The U-Net's input channels: z, the evidence of the scan and of each neighbour, and the brightness."""
        theirs = discount_nulls((neighbours - reading.blur) / reading.sigma) * trust[:, :, None, None]
        return [reading.z / 2, discount_nulls(reading.z), F.pixel_unshuffle(theirs, 2), reading.brightness]

    @staticmethod
    def compose(reading: Reading, gate: Tensor, correction: Tensor) -> Tensor:
        gate = gate + 1 / (1 + (reading.sigma / CLEAN_SIGMA) ** 2)
        return reading.blur + F.pixel_shuffle(reading.sigma * (gate * reading.z + correction / 2), 2)

    def run_unet(self, features: Tensor, timesteps: Tensor, condition: Tensor) -> Tensor:
        features = features.contiguous(memory_format=torch.channels_last)
        return DiffusionModelUNet.forward(self, features, timesteps, class_labels=condition).float().contiguous()

    def estimate(self, x: Tensor, images: Tensor, trust: Tensor, timesteps: Tensor) -> Tensor:
        """x̂₀ from xₜ, (batch, 1, rows, columns), and its `Context`. Nearly all of the work is here."""
        reading = self.read(x, timesteps)
        features = torch.cat(self.features(reading, images, trust), dim=1)
        return self.compose(reading, *self.run_unet(features, timesteps, trust.sum(dim=1).long()).split(4, dim=1))
