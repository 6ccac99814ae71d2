"""`oct-despeckle evaluate`: the bundle's evaluation config."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from oct_despeckle import workflows
from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import stem


def run(*, others: Sequence[Path] = (), **overrides: Any) -> None:
    named = {stem(path.resolve()): path for path in others}
    if len(named) < len(others):
        raise InputError("the other methods go by their folders' names, so those must differ")
    # In a plain dict, MONAI would read the names as config keys.
    workflows.run(["inference", "evaluate"], others=MappingProxyType(named), **overrides)
