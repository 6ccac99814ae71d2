"""A model as a self-contained MONAI Bundle, for the model zoo and Hugging Face."""

import hashlib
import io
import json
import zipfile
from typing import Any

from monai.bundle import ConfigParser

from oct_despeckle.diffusion.model import Model
from oct_despeckle.locations import BUNDLE_ROOT, CONFIGS, PACKAGE
from oct_despeckle.sharing.card import bundle_metadata, is_shipped, model_card

#: The zoo takes a large file as a link.
LARGE_FILES = """\
large_files:
  - path: "models/model.pt"
    url: ""  # where you have uploaded it
    hash_val: "{sha256}"
    hash_type: "sha256"
"""
#: What the package is made of. Anything else in its folder is a stray file.
PACKAGE_SUFFIXES = (".py", ".typed", ".html", ".css", ".js", ".onnx")


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def _training_config(model: Model, settings: dict[str, Any]) -> dict[str, Any]:
    """It must declare the model's own network, since that is what `monai.bundle.load` builds."""
    names = ["train.json", *["paper.json"] * (model.noise == "gaussian")]
    config = ConfigParser.load_config_files([str(CONFIGS / name) for name in names])
    for key, name, built in (
        ("make_network", "network_def", model.network),
        ("make_scheduler", "scheduler", model.scheduler),
    ):
        config[key] = {
            **settings[name],
            "_target_": f"{type(built).__module__}.{type(built).__name__}",
            "_mode_": "callable",
        }
    return config


def as_archive(model: Model, name: str) -> bytes:
    """A zip of the folder `name`. Of the model's folder it takes the weights and settings, and nothing else.

    The package lies at the bundle's root, where `python -m monai.bundle` finds it without any set-up.
    """
    files = {f"models/{file}": (model.folder / file).read_bytes() for file in ("model.pt", "model.json")}
    files |= {
        f"configs/{path.name}": path.read_bytes() for path in CONFIGS.iterdir() if path.suffix in (".json", ".conf")
    }
    for path in PACKAGE.rglob("*"):
        if path.suffix in PACKAGE_SUFFIXES:
            files[f"{PACKAGE.name}/{path.relative_to(PACKAGE).as_posix()}"] = path.read_bytes()
    files["large_files.yml"] = LARGE_FILES.format(sha256=hashlib.sha256(files["models/model.pt"]).hexdigest()).encode()
    files["LICENSE"] = (BUNDLE_ROOT / "LICENSE").read_bytes()
    files["docs/README.md"] = model_card(model).encode()
    files["configs/metadata.json"] = _json(bundle_metadata(model))
    if not is_shipped(model):
        files["configs/train.json"] = _json(_training_config(model, json.loads(files["models/model.json"])))

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for inside, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{name}/{inside}")  # undated, so that the same model gives the same bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
