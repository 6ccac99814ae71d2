"""A hash of how a pipeline is set up, so that a result is redone after any change to the config that could alter it."""

import hashlib
from collections.abc import Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType

import numpy as np
import torch

from oct_despeckle.cohort.records import hash_json

#: Attributes that do not alter the result's pixels: where it goes, how it is cut up, and MONAI's random state.
IGNORED = {"cohort", "uncertainty", "batch_size", "device", "R"}
#: Deeper than any config nests, and so the end of any object that refers to itself.
DEEPEST = 12


def _describe(value: object, depth: int) -> object:
    def inner(part: object) -> object:
        return _describe(part, depth + 1) if depth < DEEPEST else None

    match value:
        case None | bool() | int() | float() | str():
            return value
        case Enum() | PurePath() | bytes() | type() | np.generic() | np.dtype() | torch.dtype() | slice() | range():
            return repr(value)
        case torch.Tensor():
            return inner(value.detach().cpu().double().numpy())
        case np.ndarray():
            return hashlib.sha256(value.tobytes()).hexdigest()
        case list() | tuple():
            return [inner(part) for part in value]
        case set() | frozenset():
            return sorted(hash_json(inner(part)) for part in value)
        case Mapping():
            return {str(key): inner(part) for key, part in value.items()}
        case partial():
            return inner((value.func, value.args, value.keywords))
        case FunctionType():  # a config's lambda has no name to go by
            code = value.__code__
            return inner(
                (code.co_code, code.co_consts, code.co_names) if code.co_name == "<lambda>" else code.co_qualname
            )
        case MethodType():
            return value.__qualname__
    state = {name: part for name, part in getattr(value, "__dict__", {}).items() if name not in IGNORED}
    is_module = isinstance(value, torch.nn.Module)  # whose private attributes are torch's own, and differ by release
    return [type(value).__qualname__, inner({k: v for k, v in state.items() if not (is_module and k.startswith("_"))})]


def fingerprint(*components: object) -> str:
    """The SHA-256 of the components' classes and attributes, taken before they have run."""
    return hash_json(_describe(components, 0))
