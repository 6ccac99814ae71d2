"""Speckle removal for retinal OCT with a diffusion model. For research, not for diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oct_despeckle.errors import InputError

if TYPE_CHECKING:
    from oct_despeckle.api import denoise, self_fuse

__version__ = "0.2.0"
__all__ = ["InputError", "__version__", "denoise", "self_fuse"]


def __getattr__(name: str) -> Any:
    """Torch and MONAI take seconds to import, so they wait until a function is asked for."""
    if name in __all__:
        return getattr(import_module("oct_despeckle.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
