"""The methods that `evaluate` can run itself, and so rerun on scans with features drawn in."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from monai.networks.nets import DiffusionModelUNet
from scipy.ndimage import gaussian_filter, uniform_filter

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.errors import InputError
from oct_despeckle.evaluation.matching import by_name
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.locations import SHIPPED_MODEL

#: The Gaussian sigmas that a blur is tuned over, in pixels: (down, across).
BLURS = tuple(product((0.5, 0.7, 1, 1.4, 2, 2.8), (0.7, 1.4, 2, 2.8, 4, 5.6, 8)))
#: A patch of this many rows and columns is wider than a speckle grain.
PATCH = (5, 7)
#: Stands for the shipped model, unless there is a folder of this name.
SHIPPED = Path("shipped")


class Method(Protocol):
    def __call__(self, volume: Array, index: int, scale: str | None) -> Array:
        """The result for one scan of (scans, rows, columns), whose `scale` is "log" or "linear" if that is known."""


@dataclass(frozen=True)
class Model:
    inferer: DespeckleInferer
    network: DiffusionModelUNet

    def __call__(self, volume: Array, index: int, scale: str | None) -> Array:
        return self.inferer.despeckle(volume, self.network, only=range(index, index + 1), scale=scale).scans[0]


def load_models(
    folders: Sequence[str | Path], device: torch.device, make_inferer: Callable[..., DespeckleInferer]
) -> dict[str, Model]:
    """Several go by their folders' names. Each gets the config's inferer, with its own schedule and kind of noise."""
    models, named = {}, by_name(folders)
    if not named:
        raise InputError("model_dirs must name at least one model")
    for name, folder in named.items():
        model = load_model(SHIPPED_MODEL if folder == SHIPPED and not folder.exists() else folder, device)
        print(f"Model {model.folder} ({model.sha256[:12]}) on {device}", file=sys.stderr)
        inferer = make_inferer(scheduler=model.scheduler, noise=model.noise)
        models[name if len(named) > 1 else "oct-despeckle"] = Model(inferer, model.network)
    return models


@dataclass(frozen=True)
class Blur:
    """A Gaussian blur on the network's grey scale, so that it too takes logs and leaves fill alone."""

    sigmas: tuple[float, float]

    def __call__(self, volume: Array, index: int, scale: str | None) -> Array:
        fitted = fit_scale(volume, scale or "auto")
        return fitted.restore(gaussian_filter(fitted.to_unit(volume[index]), self.sigmas), volume[index])


def _white_variance(scan: Floats) -> float:
    """The variance of the white noise that a blur would leave as much of as it does of this speckle."""
    (down, across), means = PATCH, uniform_filter(scan, PATCH)
    # Differences along both axes cancel layers and shadows, and leave four times a patch's variance.
    differences = means[:, across:] - means[:, :-across]
    differences = differences[down:] - differences[:-down]
    return float((1.4826 * np.median(np.abs(differences))) ** 2 / 4 * down * across)


def tune_blur(scan: Floats, reference: Floats | None) -> Blur:
    """The blur nearest to the reference, or without one the best by Stein's unbiased estimate of that distance."""
    variance = _white_variance(scan)

    def error(sigmas: tuple[float, float]) -> float:
        blurred = gaussian_filter(scan, sigmas)
        if reference is not None:
            return float(np.var(blurred - reference))
        return float(np.var(blurred - scan) + variance / (np.pi * sigmas[0] * sigmas[1]))

    return Blur(min(BLURS, key=error))
