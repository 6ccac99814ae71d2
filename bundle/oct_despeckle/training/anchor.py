"""Polishing converged weights, by learning from the truth and from what those weights make of other views of a patch.

A small batch's errors against the truth are mostly chance, which wears converged weights down. The first weights' own
estimates hold little chance, and their mean over mirrored and shifted views is nearer the truth than any one of them.
"""

from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oct_despeckle.training.forward import Batch, SpeckleForward
from oct_despeckle.training.loss import DespeckleLoss

#: From this share of the anchor's squared error down to the next, the network is past it, and learns the truth alone.
LEVEL_WITH_ANCHOR, PAST_ANCHOR = 0.9, 0.75
#: Keeps that share steady in empty patches, in units of σₜ².
LEAST_ERROR = 0.002


class AnchoredForward:
    """`forward`, with two more channels in the target: `network`'s estimate as it is now, and whether a patch is alone.

    The patch is then mirrored or not, and moved by up to a pixel, which changes the 2 x 2 blocks that a network reads.
    """

    def __init__(self, *, forward: SpeckleForward, network: nn.Module) -> None:
        self.forward, self.anchor = forward, deepcopy(network).train().requires_grad_(False)

    def __call__(self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False) -> Batch:
        inputs, target, (timesteps,), options = self.forward(batch, device, non_blocking)
        estimate = self.anchor(inputs, timesteps)[:, :1]
        alone = inputs[:, 1:, :1, :1].isnan().all(dim=1, keepdim=True).expand_as(estimate)
        rng = np.random.default_rng(batch["sigma"].numpy().view(np.uint32))  # so that a resumed run draws the same
        top, left, mirror = rng.integers(2, size=3).tolist()

        def view(images: Tensor) -> Tensor:
            images = images[:, :, top : top - 2, left : left - 2]
            return images.flip(3) if mirror else images

        return view(inputs), view(torch.cat([target, estimate, alone], dim=1)), (timesteps,), options


class AnchoredLoss:
    """So much of `loss` for a patch `alone` or `in_context`, and for the rest, the squared distance from the anchor.

    Around lesions that distance counts `lesion_weight` more.
    """

    def __init__(self, *, loss: DespeckleLoss, alone: float, in_context: float, lesion_weight: float) -> None:
        self.loss, self.shares, self.lesion_weight = loss, (alone, in_context), lesion_weight

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        x0, weight, sigma, _, anchor, alone = target.split(1, dim=1)
        estimate, to_truth = prediction[:, :1], self.loss(prediction, target[:, :4])

        def distance(a: Tensor, b: Tensor, weight: Tensor | float = 1) -> Tensor:
            return (weight * ((a - b) / sigma) ** 2).mean(dim=(1, 2, 3))

        error, anchors_error = (distance(one, x0) + LEAST_ERROR for one in (estimate.detach(), anchor))
        lead = ((LEVEL_WITH_ANCHOR - error / anchors_error) / (LEVEL_WITH_ANCHOR - PAST_ANCHOR)).clamp(0, 1)
        share = torch.where(alone[:, 0, 0, 0] > 0, *self.shares)
        share = share + (1 - share) * lead
        lesions = F.max_pool2d((weight > 1.005).float(), 3, stride=1, padding=1)  # a lesion's weight fades out with it
        to_anchor = distance(estimate, anchor, 1 + self.lesion_weight * lesions) / (anchors_error + 2 * LEAST_ERROR)
        return share * to_truth + (1 - share) * to_anchor
