"""How far to trust each neighbour, learned with the rest of the network."""

import torch
from torch import Tensor, nn

from oct_despeckle.diffusion.kinship import Kinship
from oct_despeckle.diffusion.layers import LEAK

WIDTH = 24
#: Correlations that matter are about a quarter, and a small network learns best from inputs of about 1.
CORRELATION_GAIN = 4.0
#: Untrained, it believes every neighbour: this logit is a trust of 0.88.
FIRST_LOGIT = 2.0
#: In use, neighbours are trusted by this much more, as a logit. It keeps 5 % more of a fibre's contrast for 0.2 dB.
LEAN = 0.36
#: Trust fades to nothing between these persistences. Training sees patches, where so much comes of one local mismatch
#: that the U-Net can work round. In a whole scan it means other anatomy.
UNLIKE = (0.22, 0.40)


class Trust(nn.Module):
    """A number from 0 to 1 for each neighbour, from its kinship, its distance, and how the other neighbours compare.

    The others tell of the volume as a whole: whether it is dense, sparse or a set of unrelated scans.
    """

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.distances: Tensor
        self.register_buffer("distances", distances(radius) - 1, persistent=False)
        self.own = nn.Linear(len(Kinship._fields) + 1, WIDTH)
        self.distance = nn.Embedding(radius, WIDTH)
        self.activate = nn.LeakyReLU(LEAK)
        self.decide = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), self.activate, nn.Linear(WIDTH, 1))
        nn.init.normal_(self.distance.weight, std=0.3)

    def forward(self, kinship: Kinship, present: Tensor, sigma: Tensor) -> Tensor:
        """`present` is (batch, neighbours) and `sigma` (batch, 1)."""
        difference, *correlations = kinship
        logs = [(difference / sigma + 0.05).log() + 1, sigma.log().expand_as(difference) + 2]
        measures = torch.stack([*logs, *(CORRELATION_GAIN * value.clamp(-1, 1) for value in correlations)], dim=2)
        mask = present[:, :, None].float()
        own = self.activate(self.own(measures) + self.distance(self.distances)) * mask
        others = own.sum(dim=1, keepdim=True) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        logit = FIRST_LOGIT + CORRELATION_GAIN * self.decide(torch.cat([own, others.expand_as(own)], dim=2))
        logit = logit if self.training else logit + LEAN
        doubt = (kinship.persistence_across - UNLIKE[0]) / (UNLIKE[1] - UNLIKE[0])
        return (logit.sigmoid() * mask)[:, :, 0] * (1 - doubt.clamp(0, 1))


def offsets(radius: int) -> list[int]:
    """Where each neighbour lies, in the order of the network's channels."""
    return [*range(-radius, 0), *range(1, radius + 1)]


def distances(radius: int) -> Tensor:
    return torch.tensor(offsets(radius)).abs()
