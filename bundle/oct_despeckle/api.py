"""The Python functions."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from oct_despeckle import workflows
from oct_despeckle.align.transforms import fuse_volume
from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import check_pixels

log = logging.getLogger(__name__)


def _as_volume(array: ArrayLike) -> Array:
    scans = np.asarray(array)
    if scans.ndim not in (2, 3):
        raise InputError(f"expected (rows, columns) or (scans, rows, columns), not shape {scans.shape}")
    if scans.ndim == 3 and scans.shape[2] in (3, 4) and scans.shape[0] > 4:
        raise InputError(f"shape {scans.shape} looks like a colour image; pass one channel of it")
    check_pixels(scans)
    return scans.reshape(-1, *scans.shape[-2:])


def denoise(
    array: ArrayLike,
    *,
    t: int | str = "auto",
    model: str | Path | None = None,
    sampler: str = "ddim",
    steps: int = 1,
    eta: float = 0.0,
    context: bool = True,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    progress: Callable[[int], object] | None = None,
) -> Array:
    """Remove the speckle from a B-scan (rows, columns) or a volume (scans, rows, columns), with depth down the rows.

    Args:
        array: any integer or float dtype and any grey scale. NaN pixels stay NaN.
        t: from 0, which returns a copy, to 100; more is smoother. "auto" matches the volume's noise, and logs its
            choice to the `oct_despeckle` logger.
        model: a folder that training wrote, or None for the shipped model.
        sampler: "ddim" or "ddpm".
        steps: network passes, for "ddim".
        eta: from 0 (deterministic) to 1, for "ddim".
        context: whether neighbouring scans may help.
        seed: for the samplers that draw noise.
        device: where to run, or None for a GPU if there is one.
        batch_size: scans in a network pass, or None to suit the device.
        precision: "auto", "float32", "bfloat16" or "float16".
        progress: called with the number of scans just finished.

    Returns:
        An array of the input's shape, dtype and grey scale.

    Raises:
        InputError: for an array, setting or model that cannot be used.
    """
    volume = _as_volume(array)
    places = {"model_dir": model and Path(model), "device": device}
    inferer, network = workflows.build(
        ["inference"],
        ["inferer", "network_def"],
        t=t,
        sampler=sampler,
        steps=steps,
        eta=eta,
        context=context,
        seed=seed,
        batch_size=batch_size,
        precision=precision,
        **{key: value for key, value in places.items() if value is not None},
    )
    result = inferer.despeckle(volume, network, progress)
    log.info("Despeckled at t = %d", result.t)
    return result.scans.reshape(np.shape(array))


def self_fuse(
    array: ArrayLike,
    *,
    radius: int = 3,
    weights: str = "patch",
    registration: str = "demons",
    progress: Callable[[int], object] | None = None,
) -> Array:
    """Average each scan of (scans, rows, columns) with its registered neighbours, where they resemble it.

    Args:
        array: any integer or float dtype and any grey scale. A single B-scan has no neighbours and is copied.
        radius: how many scans on each side take part.
        weights: "patch" keeps what only one scan shows; "joint" is the paper's joint label fusion; "mean" is plain.
        registration: ITK's "demons", or the paper's "greedy", which needs the extra of that name.
        progress: called with the number of scans just finished.

    Returns:
        An array of the input's shape, dtype and grey scale.
    """
    return fuse_volume(
        _as_volume(array), radius=radius, weights=weights, registration=registration, progress=progress
    ).reshape(np.shape(array))
