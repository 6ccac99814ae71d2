"""Self-fusion as a MONAI inferer, so that it runs in the same loop as despeckling."""

from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from oct_despeckle.align.transforms import RegisterNeighboursd, SelfFused, fuse_volume
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.intensity.scale import check_scale


class SelfFusionInferer(Inferer):
    """Fuses a batch of volumes, (batch, scans, rows, columns), and has no use for a network."""

    def __init__(self, *, radius: int, weights: str, registration: str, scale: str) -> None:
        RegisterNeighboursd(radius=radius, method=registration), SelfFused(weights=weights)  # checks before any work
        check_scale(scale)
        self.scale = scale
        self.settings: dict[str, Any] = {"radius": radius, "weights": weights, "registration": registration}

    def __call__(self, inputs: torch.Tensor, network: object = None) -> torch.Tensor:
        if inputs.shape[1] == 1:
            raise NotBScans("a single scan has no neighbours to fuse with")
        meta = getattr(inputs, "meta", {})
        options = {**self.settings, "scale": meta.get("scale") or self.scale, "progress": meta.get("progress")}
        volumes = inputs.as_subclass(torch.Tensor).numpy(force=True)
        return torch.from_numpy(np.stack([fuse_volume(volume, **options) for volume in volumes]))
