"""The pseudo-modality fusion network (Hu et al., 2020), which is the paper's baseline."""

import torch
import torch.nn.functional as F
from fitting import fit
from monai.transforms import SobelGradients
from torch import Tensor, nn

from oct_despeckle.arrays import Floats

WIDTH = 64


class DilatedBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=gap, dilation=gap) for gap in (1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convs[1](F.leaky_relu(self.convs[0](F.leaky_relu(x, 0.1)), 0.1))


class ResidualUNet(nn.Module):
    """Three channels in and one out, through three levels of 64 channels. Sides must divide by 4."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 1, 1)
        self.down, self.up = (nn.ModuleList(DilatedBlock() for _ in range(count)) for count in (3, 2))
        self.merge = nn.ModuleList(nn.Conv2d(2 * WIDTH, WIDTH, 1) for _ in self.up)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.down[0](self.first(x))]
        for block in self.down[1:]:
            levels.append(block(F.avg_pool2d(levels[-1], 2)))
        x = levels.pop()
        for merge, block in zip(self.merge, self.up, strict=True):
            x = block(merge(torch.cat([F.interpolate(x, scale_factor=2), levels.pop()], dim=1)))
        return self.last(x).float()


class PMFN(nn.Module):
    """From three registered raw scans, the target first: (batch, 3, rows, columns) in [-1, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.predictor, self.fuser = ResidualUNet(), ResidualUNet()

    def forward(self, scans: Tensor) -> Tensor:
        with torch.no_grad():
            pseudo = self.predictor(scans)
            edges = torch.stack([SobelGradients()(one).norm(dim=0, keepdim=True) for one in pseudo]).float()
        return self.fuser(torch.cat([scans[:, :1], pseudo, edges], dim=1))

    def learn(self, scans: Floats, steps: int) -> dict[str, list[float]]:
        """Train each network in turn. The channels of `scans` are three raw scans, the 5-mean and the self-fusion."""

        def first(batch: Tensor) -> Tensor:
            return F.l1_loss(self.predictor(batch[:, :3]), batch[:, 4:])

        def second(batch: Tensor) -> Tensor:
            result = self(batch[:, :3])
            return F.l1_loss(result, batch[:, 3:4]) + 2 * F.mse_loss(result, batch[:, 4:])

        return {
            "PMFN, first network": fit(self.predictor, first, scans, steps=steps, batch=4, size=64),
            "PMFN, second network": fit(self.fuser, second, scans, steps=steps, batch=4, size=64),
        }
