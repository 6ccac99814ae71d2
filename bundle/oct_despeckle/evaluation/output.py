"""The files that `evaluate --output` writes."""

import csv
import io
import json
from pathlib import Path

from PIL import Image

from oct_despeckle.arrays import Floats
from oct_despeckle.cohort.table import as_text
from oct_despeckle.evaluation.regions import Regions
from oct_despeckle.evaluation.statistics import METRICS, Row
from oct_despeckle.files.atomic import staged
from oct_despeckle.intensity.scale import Scale
from oct_despeckle.pictures import contact_sheet, stacked

OUTPUTS = ("summary.json", "volumes.csv", "comparison.png")


def draw_sheet(case: int, scans: dict[str, Floats], regions: Regions, scale: Scale) -> Image.Image:
    """Each method's scan on one grey scale, with the regions outlined on the first."""
    units = {name: scale.to_unit_full_size(scan) for name, scan in scans.items()}
    first = next(iter(units.values()))
    for box in (regions.background, *regions.foreground):
        box.of(first)[[0, -1]] = box.of(first)[:, [0, -1]] = 1
    return contact_sheet([(f"{case}: {name}", unit, None) for name, unit in units.items()])


def write_outputs(folder: Path, summary: list[Row], rows: list[Row], sheets: list[Image.Image]) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, ("case", "subject", "method", *METRICS, "input"), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: as_text(value) for key, value in row.items()} for row in rows)
    with staged(folder / OUTPUTS[0]) as path:
        path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        path.with_name(OUTPUTS[1]).write_text(table.getvalue(), encoding="utf-8-sig", errors="backslashreplace")
        stacked(sheets).save(path.with_name(OUTPUTS[2]))
