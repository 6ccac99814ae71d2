"""What training minimises. Every term is in units of the patch's noise, σₜ."""

import torch
import torch.nn.functional as F
from torch import Tensor

#: Keeps empty patches, whose error can be driven to nothing, from outweighing tissue.
ERROR_FLOOR = 0.01
#: A spot is judged against a square of this many 2 x 2 blocks around it.
SURROUND = 7
#: A spot of less contrast than this, beyond the truth's, is hard to see.
UNSEEN = 0.12


def _spots(image: Tensor) -> Tensor:
    """How far each 2 x 2 block stands above its surround, and in a second channel how far below."""
    blocks = F.avg_pool2d(image, 2)
    above = blocks - F.avg_pool2d(blocks, SURROUND, stride=1, padding=SURROUND // 2, count_include_pad=False)
    return torch.cat([above, -above], dim=1)


def invention(estimate: Tensor, truth: Tensor) -> Tensor:
    """For each patch, the mean square of the local contrast that the truth has nowhere nearby.

    Squared error prices a false spot like a missed one. But a rare false spot costs it almost nothing, and is counted
    as a lesion by whoever looks at the scan.
    """
    real = F.max_pool2d(_spots(truth), 3, stride=1, padding=1).clamp(min=0)
    return (F.relu(_spots(estimate) - 1.5 * real - UNSEEN) ** 2).mean(dim=(1, 2, 3))


def surprise(error: Tensor, stated: Tensor) -> Tensor:
    """For each patch, the negative log likelihood of its errors under Gaussians of the `stated` widths."""
    stated = stated + 1e-3  # a blank border has no error at all
    return (stated.log() + (error / stated) ** 2 / 2).mean(dim=(1, 2, 3))


class DespeckleLoss:
    """The log of each patch's weighted squared error, so that a decibel gained counts the same at every noise level.

    Invented spots count as `invention_weight` times more error. If the network states a standard error, its
    likelihood counts `error_weight`, and has no pull on the estimate itself.
    """

    def __init__(self, *, invention_weight: float, error_weight: float) -> None:
        self.invention_weight, self.error_weight = invention_weight, error_weight

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        x0, weight, sigma = target.split(1, dim=1)
        estimate, truth = prediction[:, :1] / sigma, x0 / sigma
        squared = (weight * (estimate - truth) ** 2).mean(dim=(1, 2, 3))
        loss = (squared + self.invention_weight * invention(estimate, truth) + ERROR_FLOOR).log()
        if prediction.shape[1] == 1:
            return loss
        return loss + self.error_weight * surprise((estimate - truth).detach(), prediction[:, 1:] / sigma)
