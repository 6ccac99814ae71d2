"""The report's files in a tree's output folder, and the pictures that are kept for it in `.report`."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from oct_despeckle.cohort import page, views
from oct_despeckle.cohort.methods import methods_text
from oct_despeckle.cohort.naming import Job
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.outputs import OutputStore
from oct_despeckle.cohort.records import hash_files, path_marks
from oct_despeckle.cohort.review import Processed
from oct_despeckle.cohort.table import Row, as_csv, ranked_rows
from oct_despeckle.cohort.verdict import Facts, judged, outlier_reasons, shows_in_one_scan
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import staged, write_text
from oct_despeckle.files.registry import header_text

log = logging.getLogger(__name__)

FOLDER = ".report"
#: In that folder: the hashes of the report's files as we wrote them, and of their tree's path.
WRITTEN = "written.json"
NAMES = ("report.csv", "report.html", "methods.txt")
#: How the files of 0.2.0, which kept no hashes of them, are known.
MARKS_OF_0_2 = {
    "report.csv": "status,t,noise_removed,residual_structure,mean_shift,shape,axes,laterality,input,output,cause\n",
    "report.html": "<h1>oct-despeckle report</h1>\n<p>",
}
#: Pictures are drawn for about this many cases, spread over the cohort, and for as many more that need checking.
MOST_PICTURED = 300
#: Bytes of pictures on the page, so that it opens at once and can be sent.
PICTURE_BUDGET = 40_000_000


class Report:
    """Like any output, its files are replaced only if they are as we wrote them, or with `overwrite`."""

    def __init__(self, outputs: OutputStore, *, names: bool) -> None:
        self.outputs, self.names, self.folder = outputs, names, outputs.destination / FOLDER
        self._extra_pictures, (self._tree,) = 0, path_marks([outputs.source], "tree")

    def _note(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / WRITTEN).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _written(self) -> list[str]:
        return list(self._note().get("hashes", ()))

    def _is_of_another_tree(self) -> bool:
        return self._note().get("tree", self._tree) != self._tree

    def is_there(self) -> bool:
        """A tree that has shrunk to one case still has its report kept true."""
        return self.outputs.source.is_dir() and self.folder.is_dir() and not self._is_of_another_tree()

    def _is_ours(self, name: str) -> bool:
        path = self.outputs.destination / name
        is_of_0_2 = name in MARKS_OF_0_2 and MARKS_OF_0_2[name] in header_text(path)
        return is_of_0_2 or hash_files([path]) in self._written()

    def check_free(self) -> None:
        for name in NAMES:
            path = self.outputs.destination / name
            if path.exists() and not self.outputs.overwrite and not self._is_ours(name):
                cause = "already exists and is no earlier report, or was edited"
                raise InputError(f"{path}: {cause}; move it, or pass --overwrite")

    def keep_pictures(self, job: Job, processed: list[Processed], series: list[Facts]) -> None:
        if job.number % -(-len(self.outputs.jobs) // MOST_PICTURED):
            if self._extra_pictures >= MOST_PICTURED or not any(facts["reasons"] for facts in series):
                return
            self._extra_pictures += 1
        drawn = [
            views.draw(one, shows_in_one_scan(facts)) if one.before.shape == one.after.shape else None
            for one, facts in zip(processed, series, strict=True)
        ]
        try:
            write_text(self.folder / f"{self.outputs.derivation(job)}.json", json.dumps(drawn))
        except OSError:
            log.warning("The pictures of case %d could not be saved for the report", job.number)

    def _pictures(self, rows: list[Row]) -> dict[tuple[int, int], Any]:
        """Worst first, as far as the budget goes. Where it is short, a case that is ok shows only one scan."""
        kept = {path.stem: path.stat().st_size for path in self.folder.glob("*.json")}
        rows = [row for row in rows if row["derivation"] in kept]
        is_short = sum(kept[row["derivation"]] / row["of"] for row in rows) > PICTURE_BUDGET
        pictures, left = {}, PICTURE_BUDGET
        for row in rows:
            with suppress(OSError, ValueError):
                drawn = json.loads((self.folder / f"{row['derivation']}.json").read_bytes())[row["series"] - 1]
                if drawn and is_short and row["state"] == "ok":
                    drawn["scans"] = [scan for scan in drawn["scans"] if scan["first"]]
                if (left := left - len(json.dumps(drawn))) < 0:
                    break
                if drawn:
                    pictures[row["case"], row["series"]] = drawn
        return pictures

    def _publish(self, name: str, text: str) -> None:
        """The hash is noted first, beside the old ones, so that a kill leaves no file of ours unproven."""
        path = self.outputs.destination / name
        with staged(path) as stage:
            stage.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
            standing = [hash_files([file]) for file in map(path.with_name, NAMES) if file.is_file()]
            hashes = [*sorted(set(standing) & set(self._written())), hash_files([stage])]
            write_text(self.folder / WRITTEN, json.dumps({"tree": self._tree, "hashes": hashes}))

    def _keep_the_earlier_one(self) -> None:
        """The report on another tree, in the same folder, becomes report.1.html and so on."""
        paths = [path for path in map(self.outputs.destination.joinpath, NAMES) if path.is_file()]
        numbered = ([path.with_suffix(f".{number}{path.suffix}") for path in paths] for number in count(1))
        free = next(names for names in numbered if not any(name.exists() for name in names))
        for path, name in zip(paths, free, strict=True):
            path.rename(name)

    def write(self, outcomes: list[Outcome], libraries: dict[str, str]) -> list[Outcome]:
        """Returns the outcomes with the verdicts that only the whole cohort can give."""
        extra = iter(outlier_reasons([facts for outcome in outcomes for facts in outcome.series]))
        outcomes = [
            replace(outcome, series=[judged(facts, [*facts["reasons"], *next(extra)]) for facts in outcome.series])
            for outcome in outcomes
        ]
        current = {f"{outcome.derivation}.json" for outcome in outcomes} | {WRITTEN}
        for path in self.folder.glob("*.json"):  # no picture outlasts its case
            if path.name not in current:
                path.unlink()
        rows = ranked_rows(outcomes, self.outputs)
        methods = methods_text(rows, self.outputs.recipe, libraries)
        self.check_free()  # the run may have taken hours
        if self._is_of_another_tree():
            self._keep_the_earlier_one()
        texts = (as_csv(rows), page.render(rows, self._pictures(rows), methods, names=self.names), methods)
        for name, text in zip(NAMES, texts, strict=True):
            self._publish(name, text)
        return outcomes
