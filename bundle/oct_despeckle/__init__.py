"""Speckle removal for retinal OCT with a diffusion model. For research, not for diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oct_despeckle.errors import InputError

if TYPE_CHECKING:
    from oct_despeckle.api import denoise, self_fuse
    from oct_despeckle.files.public import read, write
    from oct_despeckle.files.volume import Volume
    from oct_despeckle.transforms import Despeckle, Despeckled

__version__ = "0.3.0"
__all__ = ["Despeckle", "Despeckled", "InputError", "Volume", "__version__", "denoise", "read", "self_fuse", "write"]

_MODULES = {
    "denoise": "api",
    "self_fuse": "api",
    "read": "files.public",
    "write": "files.public",
    "Volume": "files.volume",
    "Despeckle": "transforms",
    "Despeckled": "transforms",
}


def __getattr__(name: str) -> Any:
    """Torch and MONAI take seconds to import, so they wait until something is asked for that needs them."""
    if name in _MODULES:
        return getattr(import_module(f"oct_despeckle.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
