"""`oct-despeckle export`: a model in a form that works away from this package."""

import logging
from pathlib import Path
from typing import Any

from oct_despeckle import workflows
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import staged
from oct_despeckle.sharing.archive import as_archive
from oct_despeckle.sharing.portable import as_onnx, as_program, as_torchscript

log = logging.getLogger(__name__)
GRAPH_WRITERS = {".onnx": as_onnx, ".pt2": as_program, ".ts": as_torchscript}


def run(*, path: Path, overwrite: bool = False, **overrides: Any) -> None:
    kind = path.suffix.lower()
    if kind not in (".zip", *GRAPH_WRITERS):
        raise InputError(f"{path}: the name must end in .zip, .onnx, .pt2 or .ts")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists; move it, or pass --overwrite")
    model, pad_to, banner = workflows.build(["inference"], ["model", "pad_to", "banner"], device="cpu", **overrides)
    log.info("%s", banner)
    content = as_archive(model, path.stem) if kind == ".zip" else GRAPH_WRITERS[kind](model, pad_to)
    with staged(path) as stage:
        stage.write_bytes(content)
