"""What training minimises. Every term is in units of the patch's noise, σₜ."""

import torch
import torch.nn.functional as F
from torch import Tensor

#: Keeps empty patches, whose error can be driven to nothing, from outweighing tissue.
ERROR_FLOOR = 0.005
#: A spot is judged against a square of this many 2 x 2 blocks around it.
SURROUND = 7
#: A spot of less contrast than this, beyond the truth's, is hard to see.
UNSEEN = 0.12
#: The outermost pixels have the least around them to go by, and too little area to count in a mean. So they count more.
RIM, RIM_WEIGHT = 2, 4.0
#: Fading is measured in windows of so many rows and columns, so that a vessel's strong shadow does not hide fibres'.
FADING_WINDOW = (16, 32)


def _rim_weight(like: Tensor) -> Tensor:
    inside = torch.zeros_like(like[:1, :1, 2 * RIM :, 2 * RIM :])
    return 1 + F.pad(inside, (RIM,) * 4, value=RIM_WEIGHT - 1)


def _spots(image: Tensor) -> Tensor:
    """How far each pixel stands above its surround, and in a second channel how far below."""
    surround = F.avg_pool2d(F.avg_pool2d(image, 2), SURROUND, stride=1, padding=SURROUND // 2, count_include_pad=False)
    above = image - F.interpolate(surround, scale_factor=2)
    return torch.cat([above, -above], dim=1)


def false_contrast(estimate: Tensor, truth: Tensor) -> Tensor:
    """How much more each pixel stands out, upwards and downwards, than the truth does anywhere near it."""
    real = F.interpolate(F.max_pool2d(_spots(truth), 4, stride=2, padding=1).clamp(min=0), scale_factor=2)
    return _spots(estimate) - 1.5 * real  # a real spot may come out half as strong again


def invention(estimate: Tensor, truth: Tensor) -> Tensor:
    """For each patch, the mean square of the local contrast that the truth has nowhere nearby.

    Squared error prices a false spot like a missed one. But a rare false spot costs it almost nothing, and is counted
    as a lesion by whoever looks at the scan.
    """
    return (_rim_weight(truth) * F.relu(false_contrast(estimate, truth) - UNSEEN) ** 2).mean(dim=(1, 2, 3))


def fading(error: Tensor, detail: Tensor) -> Tensor:
    """For each patch, the part of the mean squared error that comes of showing `detail` with the wrong contrast.

    Least squares alone keeps S/(S + N) of a faint pattern of power S under noise N. Counting this λ more keeps
    (1 + λ)·S/((1 + λ)·S + N), which is nearer the truth and never above it.
    """
    along, energy = (F.avg_pool2d(detail * other, FADING_WINDOW, ceil_mode=True) for other in (error, detail))
    return (along**2 / (energy + 1e-9)).mean(dim=(1, 2, 3))


def surprise(error: Tensor, stated: Tensor) -> Tensor:
    """For each patch, the negative log likelihood of its errors under Gaussians of the `stated` widths."""
    stated = stated + 1e-3  # a blank border has no error at all
    return (stated.log() + (error / stated) ** 2 / 2).mean(dim=(1, 2, 3))


class DespeckleLoss:
    """The log of each patch's weighted squared error, so that a decibel gained counts the same at every noise level.

    Invented spots count as `invention_weight` times more error, and faded detail `fading_weight` times. If the
    network states a standard error, its likelihood counts `error_weight`, and has no pull on the estimate itself.
    """

    def __init__(self, *, invention_weight: float, fading_weight: float, error_weight: float) -> None:
        self.invention_weight, self.fading_weight, self.error_weight = invention_weight, fading_weight, error_weight

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        x0, weight, sigma, lasting = target.split(1, dim=1)
        estimate, truth = prediction[:, :1] / sigma, x0 / sigma
        error = estimate - truth
        squared = ((weight + _rim_weight(truth) - 1) * error**2).mean(dim=(1, 2, 3))
        unfaithful = self.invention_weight * invention(estimate, truth) + self.fading_weight * fading(error, lasting)
        loss = (squared + unfaithful + ERROR_FLOOR).log()
        if prediction.shape[1] == 1:
            return loss
        return loss + self.error_weight * surprise(error.detach(), prediction[:, 1:] / sigma)
