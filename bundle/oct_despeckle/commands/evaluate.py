"""`oct-despeckle evaluate`: the bundle's evaluation config."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from oct_despeckle import workflows
from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import stem
from oct_despeckle.locations import SHIPPED_MODEL

CONFIGS = ["inference", "evaluate"]
#: Stands for the shipped model, unless there is a folder of this name.
SHIPPED = "shipped"


def _by_name(paths: Sequence[Path]) -> dict[str, Path]:
    named = {stem(path.resolve()): path for path in paths}
    if len(named) < len(paths):
        raise InputError("models and other methods go by their folders' names, so those must differ")
    return named


def run(*, others: Sequence[Path] = (), models: Sequence[Path] = (), **overrides: Any) -> None:
    folders = {
        name: SHIPPED_MODEL if path == Path(SHIPPED) and not path.exists() else path
        for name, path in _by_name(models).items()
    }
    # In a plain dict, MONAI would read the names as config keys.
    if len(folders) > 1:
        built = {
            name: workflows.build(CONFIGS, ["method"], model_dir=path, **overrides)[0] for name, path in folders.items()
        }
        overrides["models"] = MappingProxyType(built)
    if folders:
        overrides["model_dir"] = next(iter(folders.values()))
    workflows.run(CONFIGS, others=MappingProxyType(_by_name(others)), **overrides)
