"""Scores the raw scans, a tuned blur, our models and other tools' outputs on the same volumes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from oct_despeckle.align.repeats import combine_repeats
from oct_despeckle.arrays import Array
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.cohort.sources import Source
from oct_despeckle.errors import InputError, check_number, user_path
from oct_despeckle.evaluation.matching import by_name, counterparts
from oct_despeckle.evaluation.methods import Model
from oct_despeckle.evaluation.output import OUTPUTS, draw_sheet, write_outputs
from oct_despeckle.evaluation.regions import find_regions, read_regions
from oct_despeckle.evaluation.scoring import BLUR, RAW, REFERENCE, Case, Figures
from oct_despeckle.evaluation.statistics import Row, as_table, finite_means, summarise
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.inference.transforms import LoadImageVolumed

log = logging.getLogger(__name__)

MOST_PICTURED = 4


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


class Comparison:
    """See docs/evaluation.md.

    `models` go by their names, and p is taken against the first. `others` lists other methods' mirrors of
    `dataset_dir`, or maps a name to each.
    """

    def __init__(
        self,
        *,
        dataset_dir: str | Path,
        output_dir: str | Path | None,
        reference: str | Path | None,
        others: Sequence[str | Path] | Mapping[str, str | Path],
        regions: str | Path | None,
        data_range: float | None,
        by_subject: bool,
        scans: int,
        overwrite: bool,
        load: LoadImageVolumed,
        models: Mapping[str, Model],
    ) -> None:
        check_number("scans", scans, 1, 10**6)
        if data_range is not None:
            check_number("data_range", data_range, 1e-30, 1e30)
        others = others if isinstance(others, Mapping) else by_name(others)
        names = [RAW, BLUR, REFERENCE, *models, *others]
        if clash := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"two methods would be called {clash}; rename one's folder")
        self.root, self.output = user_path(dataset_dir), user_path(output_dir) if output_dir else None
        for name in OUTPUTS:
            if self.output and (self.output / name).exists() and not overwrite:
                raise InputError(f"{self.output / name}: already exists; move it, or pass --overwrite")
        self.sources = discover(self.root, exclude=self.output)
        self.trees = {name: user_path(tree) for name, tree in {**others, REFERENCE: reference}.items() if tree}
        self.matches = {name: counterparts(self.sources, self.root, tree) for name, tree in self.trees.items()}
        self.regions = read_regions(user_path(regions)) if regions else None
        self.data_range, self.by_subject, self.scans = data_range, by_subject, scans
        self.load, self.models = load, models
        self.sheets: list[Image.Image] = []

    def _read(self, source: Source, load: LoadImageVolumed) -> Volume:
        volume, *others = load.read(source)
        if others:
            raise InputError(f"{source.paths[0]}: holds several series; split them first with denoise --t 0")
        return volume

    def _counterpart(self, name: str, index: int, raw: Volume) -> Array:
        """Another tree's (repeats, scans, rows, columns), which may have one frame for each of the raw repeats."""
        if (match := self.matches[name][index]) is None:
            raise InputError(f"{self.trees[name]}: has nothing that matches {self.sources[index].paths[0]}")
        volume = self._read(match, LoadImageVolumed(axes=self.load.axes))
        if raw.repeat_count > 1 and volume.frames.shape[1] != raw.frames.shape[1]:
            volume = self._read(match, self.load)
        found = (
            replace(volume, panel=raw.panel).scans if volume.frames.shape[2:] == raw.frames.shape[2:] else volume.scans
        )
        if found.shape[1:] != raw.scans.shape[1:]:
            raise InputError(f"{match.paths[0]}: has shape {found.shape[1:]}, and its raw volume {raw.scans.shape[1:]}")
        return found

    def _case(self, index: int) -> Case:
        """Repeats give the first as the scan, and their registered mean as the reference."""
        raw = self._read(self.sources[index], self.load)
        found = {RAW: raw.scans} | {name: self._counterpart(name, index, raw) for name in self.matches}
        volumes = {name: repeats[0] for name, repeats in found.items()}
        with _naming(self.sources[index].paths[0]):
            scale = next(iter(self.models.values())).inferer.fit_scale(volumes[RAW], raw.scale)
            if len(repeats := found.get(REFERENCE, raw.scans)) > 1:
                volumes[REFERENCE] = combine_repeats(repeats, scale.facts["scale"]).scans
            return Case(volumes, scale, self.models, self.data_range)

    def _figures(self, case: Case, number: int) -> list[dict[str, Figures]]:
        """Each method's, for scans spread evenly through the volume."""
        total, figures = len(case.volumes[RAW]), []
        count = min(self.scans, total)
        for place in range(count):
            index = int((place + 0.5) * total / count)
            results = case.results(index)
            regions = self.regions or find_regions(results[RAW])
            figures.append(case.score(index, results, regions))
            if place == count // 2 and len(self.sheets) < MOST_PICTURED:
                self.sheets.append(draw_sheet(number, results, regions, case.scale))
        return figures

    def _rows(self, index: int) -> list[Row]:
        case, path = self._case(index), self.sources[index].paths[0]
        with _naming(path), np.errstate(divide="ignore", invalid="ignore"):  # a flat region has no finite SNR
            figures = self._figures(case, index + 1)
        path = path.relative_to(self.root if self.root.is_dir() else self.root.parent)
        subject = path.parts[0] if self.by_subject else index + 1
        about = {"case": index + 1, "input": f"./{path.as_posix()}", "subject": subject}
        return [{**about, "method": name, **finite_means([scan[name] for scan in figures])} for name in figures[0]]

    def run(self) -> list[Row]:
        rows = []
        for index in tqdm(range(len(self.sources)), desc="Scoring", unit="volume", leave=False, disable=None):
            try:
                rows += self._rows(index)
            except NotBScans:
                log.warning("Case %d: skipped, not B-scans", index + 1)
        if not rows:
            raise InputError(f"{self.root}: holds no B-scans")
        first = next(iter(self.models))
        summary = summarise(rows, against=first)
        count, unit = len({row["subject"] for row in rows}), "subject" if self.by_subject else "volume"
        print(f"Mean ± s.d. over {count} {unit}(s), and the paired two-tailed p beside {first}\n{as_table(summary)}")
        if self.output:
            write_outputs(self.output, summary, rows, self.sheets)
        return summary
