"""Scores the raw scans, our model and other tools' outputs on the same volumes."""

import csv
import io
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.networks.nets import DiffusionModelUNet
from PIL import Image
from tqdm import tqdm

from oct_despeckle.align.transforms import combine_repeats
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.cohort.discovery import Source, discover
from oct_despeckle.cohort.report import as_text
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.evaluation import metrics
from oct_despeckle.evaluation.matching import counterparts
from oct_despeckle.evaluation.regions import Regions, find_regions, read_regions
from oct_despeckle.evaluation.statistics import METRICS, Row, as_table, summarise
from oct_despeckle.files.atomic import staged
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.inference.transforms import LoadImageVolumed
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.intensity.scale import as_float, fit_scale
from oct_despeckle.pictures import contact_sheet, stacked

log = logging.getLogger(__name__)

RAW, OURS, REFERENCE = "raw", "oct-despeckle", "reference"
OUTPUTS = ("summary.json", "volumes.csv", "comparison.png")
MOST_PICTURED = 4


class Comparison:
    """See docs/evaluation.md. `others` maps each other method's name to its mirror of `dataset_dir`."""

    def __init__(
        self,
        *,
        dataset_dir: str | Path,
        output_dir: str | Path | None,
        reference: str | Path | None,
        others: Mapping[str, str | Path],
        regions: str | Path | None,
        data_range: float | None,
        by_subject: bool,
        scans: int,
        overwrite: bool,
        load: LoadImageVolumed,
        inferer: DespeckleInferer,
        network: DiffusionModelUNet,
    ) -> None:
        check_number("scans", scans, 1, 10**6)
        if data_range is not None:
            check_number("data_range", data_range, 1e-30, 1e30)
        if clash := {RAW, OURS, REFERENCE} & set(others):
            raise InputError(f"another method cannot be called {clash.pop()}")
        self.root, self.output = Path(str(dataset_dir)), Path(str(output_dir)) if output_dir else None
        for name in OUTPUTS:
            if self.output and (self.output / name).exists() and not overwrite:
                raise InputError(f"{self.output / name}: already exists; move it, or pass --overwrite")
        self.sources = discover(self.root, exclude=self.output)
        self.trees = {name: Path(str(tree)) for name, tree in {**others, REFERENCE: reference}.items() if tree}
        self.matches = {name: counterparts(self.sources, self.root, tree) for name, tree in self.trees.items()}
        self.regions = read_regions(Path(str(regions))) if regions else None
        self.data_range, self.by_subject, self.scans = data_range, by_subject, scans
        self.load, self.inferer, self.network = load, inferer, network
        self.sheets: list[Image.Image] = []

    def _read(self, source: Source, in_tree: bool = False) -> Array:
        """(repeats, scans, rows, columns)."""
        volumes = self.load({"source": source, "in_tree": in_tree})["volumes"]
        if len(volumes) > 1:
            raise InputError(f"{source.paths[0]}: holds several series; split them first with denoise --t 0")
        return volumes[0].scans

    def _volumes(self, index: int) -> dict[str, Array]:
        """Each method's volume. Repeats give the first as the scan, and their registered mean as the reference."""
        repeats = self._read(self.sources[index], in_tree=len(self.sources) > 1)
        volumes = {RAW: repeats[0]}
        for name, matches in self.matches.items():
            if (match := matches[index]) is None:
                raise InputError(f"{self.trees[name]}: has nothing that matches {self.sources[index].paths[0]}")
            found = self._read(match)
            if found.shape[1:] != repeats.shape[1:]:
                raise InputError(
                    f"{match.paths[0]}: has shape {found.shape[1:]}, and its raw volume {repeats.shape[1:]}"
                )
            volumes[name] = combine_repeats(found) if name == REFERENCE and len(found) > 1 else found[0]
        if REFERENCE not in volumes and len(repeats) > 1:
            volumes[REFERENCE] = combine_repeats(repeats)
        return volumes

    def _ours(self, volume: Array, index: int) -> tuple[Floats, float]:
        """Our result for one scan, and the share that it keeps of lesions drawn into that scan."""
        result = self.inferer.despeckle(volume, self.network, only=range(index, index + 1))
        scale, first = fit_scale(volume), max(index - 2, 0)
        plain = np.stack([scale.to_unit(scan) for scan in volume[first : index + 3]])
        lesions, marked = (
            metrics.lesion_grid(plain.shape[1:], max(3 * estimate_noise(plain[index - first]), 0.2), 1.5),
            plain.copy(),
        )
        marked[index - first] += lesions
        only = range(index - first, index - first + 1)
        before, after = (self.inferer.despeckle(scans, self.network, only=only).scans[0] for scans in (plain, marked))
        return as_float(result.scans[0]), metrics.share_kept(after - before, lesions)

    def _score(self, index: int) -> list[Row]:
        volumes = self._volumes(index)
        raw, figures = volumes[RAW], dict[str, list[dict[str, float]]]()
        count = min(self.scans, len(raw))
        for place, number in enumerate(int((k + 0.5) * len(raw) / count) for k in range(count)):
            scans = {name: as_float(volume[number]) for name, volume in volumes.items()}
            scans[OURS], kept = self._ours(raw, number)
            regions = self.regions or find_regions(scans[RAW])
            if place == count // 2 and len(self.sheets) < MOST_PICTURED:
                self.sheets.append(_sheet(index + 1, scans, regions, raw))
            reference = scans.pop(REFERENCE, None)
            for name, scan in scans.items():
                row = metrics.region_figures(scan, regions) | metrics.edge_figures(scan, scans[RAW])
                if reference is not None:
                    span: Any = self.data_range or (
                        255 if raw.dtype == np.uint8 else np.nanmax(reference) - np.nanmin(reference)
                    )
                    row |= {"psnr": metrics.psnr(scan, reference, span), "ssim": metrics.ssim(scan, reference, span)}
                figures.setdefault(name, []).append(row | ({"lesion_kept": kept} if name == OURS else {}))
        path = self.sources[index].paths[0].relative_to(self.root if self.root.is_dir() else self.root.parent)
        case = {
            "case": index + 1,
            "input": f"./{path.as_posix()}",
            "subject": path.parts[0] if self.by_subject else index + 1,
        }
        return [
            {**case, "method": name, **{key: np.mean([row[key] for row in rows]) for key in rows[0]}}
            for name, rows in figures.items()
        ]

    def run(self) -> list[Row]:
        rows = []
        for index in tqdm(range(len(self.sources)), desc="Scoring", unit="volume", leave=False, disable=None):
            try:
                with np.errstate(divide="ignore", invalid="ignore"):  # a flat region has no finite SNR, and is left out
                    rows += self._score(index)
            except NotBScans:
                log.warning("Case %d: skipped, not B-scans", index + 1)
        if not rows:
            raise InputError(f"{self.root}: holds no B-scans")
        summary = summarise(rows, against=OURS)
        count, unit = len({row["subject"] for row in rows}), "subject" if self.by_subject else "volume"
        print(f"Mean ± s.d. over {count} {unit}(s), and the paired two-tailed p beside {OURS}\n{as_table(summary)}")
        if self.output:
            _write(self.output, summary, rows, self.sheets)
        return summary


def _sheet(case: int, scans: dict[str, Floats], regions: Regions, raw: Array) -> Image.Image:
    """Each method's scan on the raw grey scale, with the regions outlined on the raw one."""
    scale = fit_scale(raw)
    units = {name: scale.to_unit(scan) for name, scan in scans.items()}
    for box in (regions.background, *regions.foreground):
        box.of(units[RAW])[[0, -1]] = box.of(units[RAW])[:, [0, -1]] = 1
    return contact_sheet([(f"{case}: {name}", unit, None) for name, unit in units.items()])


def _write(folder: Path, summary: list[Row], rows: list[Row], sheets: list[Image.Image]) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, ("case", "subject", "method", *METRICS, "input"), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: as_text(value) for key, value in row.items()} for row in rows)
    with staged(folder / OUTPUTS[0]) as path:
        path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        path.with_name(OUTPUTS[1]).write_text(table.getvalue(), encoding="utf-8-sig", errors="backslashreplace")
        stacked(sheets).save(path.with_name(OUTPUTS[2]))
