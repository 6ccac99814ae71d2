"""A model folder: flat weights in `model.pt`, and in `model.json` the settings that they were trained with."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from monai.networks.nets import DiffusionModelUNet
from monai.networks.schedulers import DDPMScheduler
from torch import Tensor

from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.noise import NOISE_SOURCES
from oct_despeckle.diffusion.volume_network import VolumeUNet
from oct_despeckle.distributed import check_device
from oct_despeckle.errors import InputError, one_line, user_path
from oct_despeckle.files.atomic import staged

FORMAT_VERSION = 2
#: Models get shared, so `model.json` is read as data: it can name these classes and run nothing else.
CLASSES = {cls.__name__: cls for cls in (VolumeUNet, CompactUNet, DiffusionModelUNet, DDPMScheduler)}


@dataclass(frozen=True)
class Model:
    folder: Path
    network: DiffusionModelUNet
    scheduler: DDPMScheduler
    noise: str
    sha256: str
    training: dict[str, Any]  # how it was made; format 1 did not say


def describe(network: partial[Any], scheduler: partial[Any], noise: str) -> dict[str, Any]:
    """The content of `model.json`, from the constructors that a training config declares."""

    def fragment(constructor: partial[Any]) -> dict[str, Any]:
        settings = {k: "@scheduler" if isinstance(v, DDPMScheduler) else v for k, v in constructor.keywords.items()}
        return {"_target_": constructor.func.__name__, **settings}

    return {
        "format_version": FORMAT_VERSION,
        "scheduler": fragment(scheduler),
        "network_def": fragment(network),
        "noise": noise,
    }


def save_model(folder: Path, weights: dict[str, Tensor], settings: dict[str, Any]) -> None:
    with staged(folder / "model.pt") as path:
        torch.save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}, path)
        path.with_suffix(".json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def read_weights(data: bytes) -> Any:
    """What `torch.save` wrote, as tensors and plain values only. Torch itself ignores the archive's checksums."""
    if damaged := zipfile.ZipFile(io.BytesIO(data)).testzip():
        raise ValueError(f"{damaged} fails its checksum")
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def load_model(folder: str | Path, device: str | torch.device = "cpu") -> Model:
    """The model in `folder`, ready to run. It is read again only when its files change."""
    folder = user_path(folder).resolve()
    for name in ("model.pt", "model.json"):
        if not (folder / name).is_file():
            raise InputError(f"{folder}: no model here ({name} is missing); give the folder that training wrote")
    stats = [(folder / name).stat() for name in ("model.pt", "model.json")]
    return _load(folder, str(check_device(device)), tuple((stat.st_mtime_ns, stat.st_size) for stat in stats))


def _build(fragment: dict[str, Any], scheduler: DDPMScheduler | None = None) -> Any:
    settings: dict[str, Any] = {key: scheduler if value == "@scheduler" else value for key, value in fragment.items()}
    return CLASSES[settings.pop("_target_")](**settings)


@lru_cache(maxsize=4)
def _load(folder: Path, device: str, _stamp: tuple[tuple[int, int], ...]) -> Model:
    text, data = (folder / "model.json").read_bytes(), (folder / "model.pt").read_bytes()
    try:
        settings = json.loads(text)
        version = int(settings["format_version"])
        if version <= FORMAT_VERSION:
            scheduler = _build(settings["scheduler"])
            with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
                network = _build(settings["network_def"], scheduler)
            if settings["noise"] not in NOISE_SOURCES:
                raise KeyError(settings["noise"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"missing or unknown {error}" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{folder / 'model.json'}: damaged ({cause})") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{folder}: model format {version} is newer than this release reads; upgrade oct-despeckle")
    try:
        weights = read_weights(data)
        network.load_state_dict(weights)
    except Exception as error:  # torch raises many kinds for a broken archive
        raise InputError(f"{folder / 'model.pt'}: damaged, or not the weights that model.json describes") from error
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{folder / 'model.pt'}: damaged (some weights are not finite)")
    network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)
    digest = hashlib.sha256(text + data).hexdigest()
    return Model(folder, network, scheduler, settings["noise"], digest, settings.get("training", {}))
