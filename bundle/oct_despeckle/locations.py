"""Where the bundle's configs and weights are: inside the package in a wheel, and above it otherwise."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
BUNDLE_ROOT = next(folder for folder in (PACKAGE, *PACKAGE.parents) if (folder / "configs" / "metadata.json").is_file())
CONFIGS = BUNDLE_ROOT / "configs"
SHIPPED_MODEL = BUNDLE_ROOT / "models"
