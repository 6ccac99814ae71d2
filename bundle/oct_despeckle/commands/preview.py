"""`oct-despeckle preview`: one scan at several t, like the paper's figure 2."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL.PngImagePlugin import PngInfo

from oct_despeckle import workflows
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.files.atomic import staged
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.registry import header_text
from oct_despeckle.pictures import contact_sheet

log = logging.getLogger(__name__)

MARK = "oct-despeckle preview"


def run(
    *,
    source: Path,
    picture: Path,
    ts: Sequence[int | str] = (),
    scan: int | None = None,
    axes: str | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> None:
    sources = discover(source)
    chosen = [one for one in sources if len(one.paths) > 1] or sources
    if len(chosen) > 1 or chosen[0].problem:
        raise InputError(chosen[0].problem or f"{source}: holds {len(chosen)} volumes or scans; give one of them")
    if picture.suffix.lower() != ".png":
        raise InputError(f"{picture}: the picture must be a .png file")
    if picture.exists() and any(
        picture.samefile(path) for one in sources for path in one.paths if len(one.paths) > 1 or one in chosen
    ):
        raise InputError(f"{picture}: is an input, and inputs are never overwritten")
    if picture.exists() and MARK not in header_text(picture) and not overwrite:
        raise InputError(f"{picture}: already exists and is no earlier preview; move it, or pass --overwrite")
    series = read_volumes(chosen[0].paths, axes)[0]
    volume = series.scans[0]
    scan = len(volume) // 2 + 1 if scan is None else scan
    check_number("scan", scan, 1, len(volume))

    inferer, network, banner = workflows.build(["inference"], ["inferer", "network_def", "banner"], **overrides)
    log.info("%s", banner)
    scale = inferer.fit_scale(volume, series.scale)
    auto = inferer.noise_step(scale)
    steps = [auto if t == "auto" else int(t) for t in ts] or sorted({auto // 2, 3 * auto // 4, auto})
    noisy = scale.to_unit_full_size(volume[scan - 1])
    columns = [("t = 0", noisy, None)]
    for t in filter(None, steps):
        inferer.t = t
        result = inferer.despeckle(volume, network, only=range(scan - 1, scan), scale=series.scale)
        clean = scale.to_unit_full_size(result.scans[0])
        columns.append((f"t = {t}" + " (auto)" * (t == auto), clean, noisy - clean))
    info = PngInfo()
    info.add_text("Software", MARK)
    with staged(picture) as path:
        contact_sheet(columns).save(path, pnginfo=info)
    log.info("The automatic t is %d", auto)
