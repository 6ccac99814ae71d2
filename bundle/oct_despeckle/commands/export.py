"""`oct-despeckle export`: a model in a form that works away from this package."""

import logging
from pathlib import Path
from typing import Any

from oct_despeckle import workflows
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import staged
from oct_despeckle.sharing.archive import as_archive
from oct_despeckle.sharing.portable import as_onnx, as_torchscript

log = logging.getLogger(__name__)


def run(*, path: Path, overwrite: bool = False, **overrides: Any) -> None:
    kind = path.suffix.lower()
    if kind not in (".zip", ".onnx", ".ts"):
        raise InputError(f"{path}: the name must end in .zip, .onnx or .ts")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists; move it, or pass --overwrite")
    model, pad_to, banner = workflows.build(["inference"], ["model", "pad_to", "banner"], device="cpu", **overrides)
    log.info("%s", banner)
    content = (
        as_archive(model, path.stem)
        if kind == ".zip"
        else (as_onnx if kind == ".onnx" else as_torchscript)(model, pad_to)
    )
    with staged(path) as stage:
        stage.write_bytes(content)
