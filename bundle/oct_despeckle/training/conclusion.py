"""How adaptation ends: with whether to use the new model, and a picture of why."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oct_despeckle.api import denoise
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.distributed import world
from oct_despeckle.files.atomic import staged
from oct_despeckle.pictures import contact_sheet
from oct_despeckle.training.anatomy import RADIUS
from oct_despeckle.training.preparation import Block

log = logging.getLogger(__name__)

#: The label's own noise is in both scores, so even this small a gain is about 0.1 dB against the truth.
WORTHWHILE_DB = 0.02


def advice(initial: dict[str, float], final: dict[str, float], folder: Path) -> str:
    gain, known = (final[name] - initial[name] for name in ("psnr", "known_truth_psnr"))
    if gain <= 0:
        return "Adapting did not help on held-out scans, so the model keeps its initial weights. You do not need it."
    kept = "; ".join(
        f"{name} {initial[f'{name}_kept']:.0%} to {final[f'{name}_kept']:.0%}" for name in ("lesions", "fibres")
    )
    verdict = (
        f"Use it, with --model {folder}"
        if gain >= WORTHWHILE_DB
        else "That is too little to matter: you do not need it"
    )
    return (
        f"The adapted model gains {gain:.2f} dB on held-out scans against their fused neighbours, and {known:+.2f} dB "
        f"on known truth under your speckle. Contrast kept: {kept}. {verdict}."
    )


def conclude(*, folder: str | Path, initial_model: str | Path | None, held_out: Sequence[Block], picture: str) -> None:
    """The picture shows a patient's scan, so it belongs beside the model's folder and not in it."""
    if not held_out or world()[0]:
        return
    block = held_out[0]
    index = block.usable[len(block.usable) // 2]
    first = max(index - RADIUS, 0)
    scans = block.open()[0, first : index + RADIUS + 1].astype(np.float32)
    raw = scans[index - first]
    columns = [("held-out scan", raw, None)]
    for title, model in (("initial model", initial_model), ("adapted model", folder)):
        clean = denoise(scans, scale="log", model=model)[index - first]
        columns.append((title, clean, raw - clean))
    with staged(Path(picture)) as path:
        contact_sheet(columns).save(path)
    validation = load_model(folder).training["validation"]
    log.info("Before and after: %s", picture)
    log.info("%s", advice(validation["initial"], validation["final"], Path(folder)))
