"""The Python functions."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike

from oct_despeckle import workflows
from oct_despeckle.align.transforms import DEFAULTS, fuse_volume
from oct_despeckle.arrays import Array
from oct_despeckle.batches import empty_like
from oct_despeckle.containers import to_volume, unpack
from oct_despeckle.diffusion.model import Model, load_model
from oct_despeckle.distributed import default_device
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.intensity.scale import check_scale
from oct_despeckle.locations import SHIPPED_MODEL

log = logging.getLogger(__name__)
_last_inferer: dict[str, DespeckleInferer] = {}


class Settings(TypedDict, total=False):
    """What `denoise` passes on to `configs/inference.json`, which holds the defaults."""

    t: int | str
    sampler: str
    steps: int
    eta: float
    context: bool
    seed: int
    batch_size: int | None
    precision: str


def _inferer(model: Model, **settings: Any) -> DespeckleInferer:
    """The last one built is kept, since parsing the config takes a fifth as long as despeckling a scan."""
    key = repr((model.sha256, settings))
    if (inferer := _last_inferer.get(key)) is None:
        (inferer,) = workflows.build(
            ["inference"],
            ["inferer"],
            model_dir=model.folder,
            device=next(model.network.parameters()).device,
            **settings,
        )
        _last_inferer.clear()
        _last_inferer[key] = inferer
    return inferer


def denoise(
    array: Any,
    *,
    axes: str | None = None,
    scale: str = "auto",
    uncertainty: bool = False,
    model: str | Path | None = None,
    device: str | torch.device | None = None,
    progress: Callable[[int], object] | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """Remove the speckle from a B-scan (rows, columns) or a volume (scans, rows, columns), with depth down the rows.

    Args:
        array: an array, a tensor, or a volume from `read`, of any real dtype and grey scale. NaN pixels stay NaN.
        axes: another order, one letter an axis: s scans, d depth, w width, r repeats (such as "wds").
        scale: "log" or "linear" (intensity or amplitude), or "auto" to tell from the data.
        uncertainty: whether to return a standard error for each pixel too.
        model: a folder that training wrote, or None for the shipped model.
        device: where to run. None means a tensor's own GPU, or else a GPU if there is one.
        progress: called with the number of scans just finished.
        t: how many reverse steps to take. 0 returns a copy, and fewer than the scan's noise has leave grain. "auto",
            the default, takes them all, and logs their number to the `oct_despeckle` logger.
        sampler: "ddim" or "ddpm".
        steps: network passes, for "ddim".
        eta: from 0 (deterministic) to 1, for "ddim".
        context: whether neighbouring scans may help.
        seed: for the samplers that draw noise.
        batch_size: scans in a network pass, or None to suit the device.
        precision: "auto", "float32", "bfloat16" or "float16".

    Returns:
        The same kind of thing as `array`, with its shape, dtype, grey scale and device. With `uncertainty`, that and
        the standard error, as float32 in the input's units.

    Raises:
        InputError: for an array, setting or model that cannot be used.
    """
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"denoise() got an unexpected keyword argument {unknown.pop()!r}")
    check_scale(scale)
    volume = unpack(array, axes)
    if device is None and isinstance(array, torch.Tensor) and array.is_cuda:
        device = array.device
    loaded = load_model(model or SHIPPED_MODEL, default_device() if device is None else device)
    inferer = _inferer(loaded, scale=scale, uncertainty=uncertainty, **settings)
    clean = empty_like(volume.scans)
    results = [
        inferer.despeckle(scans, loaded.network, progress, out, scale=volume.scale)
        for scans, out in zip(volume.scans, clean, strict=True)
    ]
    log.info("Despeckled at t = %d", results[0].t)
    if not uncertainty:
        return volume.pack(clean)
    stack: Any = torch.stack if isinstance(clean, torch.Tensor) else np.stack
    errors = [result.error for result in results]
    return volume.pack(clean), volume.pack(errors[0][None] if len(errors) == 1 else stack(errors))


def self_fuse(
    array: ArrayLike,
    *,
    radius: int = DEFAULTS["radius"],
    weights: str = DEFAULTS["weights"],
    registration: str = DEFAULTS["registration"],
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
        to_volume(array, None).scans[0], radius=radius, weights=weights, registration=registration, progress=progress
    ).reshape(np.shape(array))
