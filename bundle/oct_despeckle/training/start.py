"""Where a run may write, and which network and weights it starts from."""

from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from oct_despeckle.diffusion.model import load_model
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.volume_network import NEAR, VolumeUNet
from oct_despeckle.errors import InputError, user_path
from oct_despeckle.locations import SHIPPED_MODEL
from oct_despeckle.training.checkpoints import read_checkpoint

#: Only the network of format 1 has weights of this name and a class embedding.
FORMAT_1_KEYS = {"conv_in.conv.weight", "class_embedding.weight"}


def check_places(folder: str | Path | None, initial_model: str | Path | None, has_data: bool) -> None:
    """Training never replaces a model: not the shipped one, the one it starts from, or an earlier result."""
    if not has_data:
        raise InputError("give --dataset_dir, the raw volumes to learn from")
    if folder is None:
        raise InputError("give --output_dir, the folder for the new model")
    target = Path(str(folder)).resolve()
    if target.is_file():
        raise InputError(f"{folder}: is a file, and a model is a folder")
    if target == SHIPPED_MODEL or (target / "model.pt").exists():
        raise InputError(f"{folder}: already holds a model; train into another folder, or delete this one")
    if initial_model is not None:
        load_model(initial_model)


def _format_1_weights(initial_model: str | Path | None, resume: str | Path | None) -> dict[str, Tensor] | None:
    """The weights to measure a run against, if it carries on from a checkpoint or model of format 1."""
    if resume is not None:
        saved = read_checkpoint(user_path(resume))
        weights = saved.get("keeper", {}).get("weights") or saved.get("final_network", {})
    elif initial_model is not None and (user_path(initial_model) / "model.pt").is_file():
        weights = load_model(initial_model).network.state_dict()
    else:  # `monai.bundle.load` asks for the network from any folder, and so without the initial model
        weights = {}
    return weights if weights.keys() >= FORMAT_1_KEYS else None


def pick_network(
    declared: partial[Any], *, initial_model: str | Path | None, resume: str | Path | None, grow: bool
) -> partial[Any]:
    """The config's constructor, or that of format 1 for a run that carries on from it and is not to `grow`.

    A short run could not train the trust and the standard error that the larger network adds.
    """
    if grow or declared.func is not VolumeUNet or not _format_1_weights(initial_model, resume):
        return declared
    return partial(CompactUNet, **{**declared.keywords, "neighbours": min(declared.keywords["neighbours"], 2 * NEAR)})


def with_weights(network: nn.Module, *, initial_model: str | Path | None, resume: str | Path | None) -> nn.Module:
    """`network` with the weights of `initial_model`, or as it is for None."""
    if initial_model is None:
        return network
    stored = load_model(initial_model).network
    try:
        if isinstance(network, VolumeUNet) and type(stored) is CompactUNet:
            network.inherit(stored)
        elif type(network) is CompactUNet and isinstance(stored, VolumeUNet):
            network.load_state_dict(_format_1_weights(None, resume) or {})
        else:
            network.load_state_dict(stored.state_dict())
    except RuntimeError as error:
        raise InputError(f"{initial_model}: holds another network than the one this recipe trains") from error
    return network
