"""The default network: the compact one with a wide, weighed context and a standard error for every pixel."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor, nn

from oct_despeckle.diffusion.kinship import measure_kinship
from oct_despeckle.diffusion.layers import LEAK, enlarge
from oct_despeckle.diffusion.network import CompactUNet, Context
from oct_despeckle.diffusion.strays import stray_spots
from oct_despeckle.diffusion.trust import Trust, offsets

#: Neighbours this near are read one by one. Oblique fibres and vessels would blur in a mean of them.
NEAR = 2
#: Further ones are averaged on each side in two bands, the first of which ends at this distance.
MIDDLE = 4
#: A band's mean has less noise than one scan, and is enlarged to about the same size.
BAND_GAIN = 2.0
#: A band is half trusted when its members' trust adds up to this.
HALF_TRUST = 0.5
#: With less of the mean than this, the other neighbours are too noisy to stand in for one.
LEAST_OTHERS = 0.4
#: The standard error starts at this share of the noise, which is typical of a trained network.
FIRST_ERROR = 0.12
#: No error is e to this power times larger than that. The limit keeps a diverging run's loss finite.
MOST_LOG_ERROR = 8.0
ERROR_WIDTH = 16


def far_bands(radius: int) -> Tensor:
    """(bands, neighbours): each neighbour's share in each band. The last band holds them all, the nearer ones more."""
    places = torch.tensor(offsets(radius))
    spans = [(-radius, -MIDDLE - 1), (-MIDDLE, -NEAR - 1), (NEAR + 1, MIDDLE), (MIDDLE + 1, radius), (-radius, radius)]
    bands = torch.stack([(places >= first) & (places <= last) for first, last in spans]).float()
    bands[-1] /= places.abs()
    return bands


def _without_strays(singles: Tensor, common: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Near neighbours, less the spots that each alone has, and the mean of all, of which they hold `shares`."""
    differences = singles - common.detach()
    strays = differences * stray_spots(differences) / (1 - shares.detach()).clamp(min=LEAST_OTHERS)
    return singles - strays, common - (shares * strays).sum(dim=1, keepdim=True)


class Heads(nn.Module):
    """From the U-Net's last features, 17 channels: three gates and a correction for 2 x 2 pixels, and a log error."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.activate = nn.LeakyReLU(LEAK)
        self.image = nn.Conv2d(channels, 16, 3, padding=1)
        last = nn.Conv2d(ERROR_WIDTH, 4, 1)
        self.error = nn.Sequential(
            nn.Conv2d(channels, ERROR_WIDTH, 3, stride=2, padding=1),
            self.activate,
            nn.Conv2d(ERROR_WIDTH, ERROR_WIDTH, 3, padding=1),
            self.activate,
            last,
            nn.PixelShuffle(2),
        )
        for parameter in (*self.image.parameters(), *last.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        features = self.activate(features)
        return torch.cat([self.image(features), self.error(features)], dim=1)


class VolumeUNet(CompactUNet):
    """x̂₀ and its standard error, (batch, 2, rows, columns), from xₜ and its aligned neighbours.

    It adds to `CompactUNet`:

    - A learned trust in each neighbour, which scales that neighbour's evidence and conditions the U-Net.
    - Far neighbours, as trust-weighted means of bands of them.
    - Two more gates, on detail filtered straight from those means. Fibres a pixel wide pass that way.
    - A head for the standard error.

    Rows and columns need only be even. The features are padded with zeros, which say nothing, where a mirrored
    margin would show the edge's noise twice and make it look like a spot.
    """

    reach = 0
    states_error = True

    def __init__(
        self, *, scheduler: DDPMScheduler, channels: Sequence[int], num_res_blocks: Sequence[int], neighbours: int
    ) -> None:
        if neighbours < 2 or neighbours % 2:
            raise ValueError(f"neighbours counts both sides of a scan, so it must be even and above 0: {neighbours}")
        self.near = min(neighbours, 2 * NEAR)
        super().__init__(scheduler=scheduler, channels=channels, num_res_blocks=num_res_blocks, neighbours=self.near)
        self.bands: Tensor
        self.register_buffer("bands", far_bands(neighbours // 2), persistent=False)
        self.neighbours, self.context_channels = neighbours, self.near + len(self.bands)
        self.feature_stride, self.stride = self.stride // 2, 2
        self.trust = Trust(neighbours // 2)
        self.conv_in = nn.Conv2d(self.in_channels + 4 * (len(self.bands) - 1), channels[0], 3, padding=1)  # type: ignore[assignment]
        self.class_embedding = nn.Linear(self.context_channels, 4 * channels[0])  # type: ignore[assignment]
        self.out = Heads(channels[0])  # type: ignore[assignment]
        self.detail = nn.Conv2d(4 * len(self.bands) + 4, 8, 3, padding=1, bias=False)
        with torch.no_grad():  # one filter starts as the mean of the far bands, and one as the band of all
            mixes = torch.tensor([[0.25, 0.25, 0.25, 0.25, 0, 0], [0, 0, 0, 0, 1, 0]])
            self.detail.weight.zero_()[:, :, 1, 1] = torch.kron(mixes, torch.eye(4))

    def weigh(self, scans: Tensor, present: Tensor, timesteps: Tensor) -> tuple[Context, Tensor]:
        """The near neighbours, then the mean of each band. A band is trusted as far as its members are together."""
        trust = self.trust(measure_kinship(scans, row_step=2), present, self.sigmas[timesteps][:, None])
        shares = self.bands * trust[:, None]
        totals = shares.sum(dim=2)
        shares = shares / (totals[:, :, None] + 1e-6)
        means = (shares @ scans[:, 1:].flatten(2)).unflatten(2, scans.shape[2:])
        near = slice((self.neighbours - self.near) // 2, (self.neighbours + self.near) // 2)
        singles, common = _without_strays(scans[:, 1:][:, near], means[:, -1:], shares[:, -1, near, None, None])
        images = torch.cat([singles, means[:, :-1], common], dim=1)
        return Context(images, torch.cat([trust[:, near], totals / (totals + HALF_TRUST)], dim=1)), trust

    def estimate(self, x: Tensor, images: Tensor, trust: Tensor, timesteps: Tensor) -> Tensor:
        reading, near = self.read(x, timesteps), self.near
        bands = (images[:, near:] - reading.blur) * (BAND_GAIN * trust[:, near:, None, None] / reading.sigma)
        bands = F.pixel_unshuffle(bands, 2)
        features = torch.cat([*self.features(reading, images[:, :near], trust[:, :near]), bands[:, :-4]], dim=1)
        rows, columns = features.shape[2:]
        features = F.pad(features, (0, -columns % self.feature_stride, 0, -rows % self.feature_stride))
        heads = self.run_unet(features, timesteps, trust)[:, :, :rows, :columns]
        gate, correction, detail_gates, log_error = heads.split([4, 4, 8, 1], dim=1)
        wide, close = (detail_gates * self.detail(torch.cat([bands, reading.z], dim=1)).float()).split(4, dim=1)
        clean = self.compose(reading, gate, correction + wide + close)
        return torch.cat(
            [clean, enlarge(FIRST_ERROR * reading.sigma * log_error.clamp(max=MOST_LOG_ERROR).exp())], dim=1
        )

    @torch.no_grad()
    def inherit(self, compact: CompactUNet) -> None:
        """Take a compact network's weights, and start as that network: whatever it lacks has no effect yet."""
        ours, theirs = self.state_dict(), compact.state_dict()
        shared = {name: value for name, value in theirs.items() if not name.startswith(("conv_in.", "class_", "out."))}
        if self.load_state_dict(shared, strict=False).unexpected_keys or compact.neighbours != self.near:
            raise RuntimeError("the networks differ in size")
        alone, among_all = theirs["class_embedding.weight"][[0, -1]]
        ours["class_embedding.bias"].copy_(alone)
        ours["class_embedding.weight"].zero_()[:, : self.near] = (among_all - alone)[:, None] / self.near
        ours["conv_in.weight"].zero_()[:, : self.in_channels] = theirs["conv_in.conv.weight"]
        ours["conv_in.bias"].copy_(theirs["conv_in.conv.bias"])
        for kind in ("weight", "bias"):
            ours[f"out.image.{kind}"].zero_()[:8] = theirs[f"out.2.conv.{kind}"]
