"""Where the bundle's configs and weights are: inside the package in a wheel, and at the root of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
BUNDLE_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1]
CONFIGS = BUNDLE_ROOT / "configs"
SHIPPED_MODEL = BUNDLE_ROOT / "models"
