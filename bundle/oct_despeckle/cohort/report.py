"""The cohort's report: a CSV that maps case numbers to paths, and a page that holds no path or name at all."""

import csv
import io
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from oct_despeckle.cohort.naming import Job
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.files.atomic import write_text

FIGURES = ("t", "noise_removed", "residual_structure", "mean_shift")
COLUMNS = ("case", "series", "status", *FIGURES, "shape", "axes", "laterality", "input", "output", "cause")
#: More cases than this show figures without pictures, so that the page stays small enough to open and send.
MOST_PICTURED = 300


def concern(series: dict[str, Any]) -> float:
    """Structure in the residual matters as far as there is a residual. A shift of the mean adds to it."""
    return max(series["residual_structure"], 0) * min(series["noise_removed"], 5) + abs(series["mean_shift"])


def _rows(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    """Failures, then results from worst to best, then what was skipped."""
    rows = []
    for outcome in outcomes:
        for index, series in enumerate(outcome.series or [{}]):
            pictures = outcome.pictures[index] if outcome.pictures else []
            rows.append({"case": outcome.number, "series": index + 1, "status": outcome.status, **series})
            rows[-1] |= {"pictures": pictures, "outcome": outcome, "of": len(outcome.series)}
    order = ("failed", "done", "skipped")
    return sorted(rows, key=lambda row: (order.index(row["status"]), -concern(row) if "t" in row else 0, row["case"]))


def as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _table(rows: list[dict[str, Any]], jobs: list[Job], source: Path, destination: Path) -> str:
    text = io.StringIO("\ufeff")  # the mark makes Excel read accents correctly
    text.seek(1)
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in rows:
        job, outcome = jobs[row["case"] - 1], row["outcome"]
        paths = {"input": "./" + job.source.paths[0].relative_to(source).as_posix()}
        if outcome.outputs:
            first = outcome.outputs[(row["series"] - 1) * len(outcome.outputs) // row["of"]]
            paths["output"] = "./" + (job.record.parent / first).relative_to(destination).as_posix()
        shape = " x ".join(map(str, row.get("shape", ())))
        writer.writerow({k: as_text(v) for k, v in {**row, **paths, "shape": shape, "cause": outcome.cause}.items()})
    return text.getvalue()


def write_report(
    outcomes: list[Outcome], jobs: list[Job], source: Path, destination: Path, run: dict[str, Any]
) -> None:
    rows = _rows(outcomes)
    done = [row for row in rows if row["status"] == "done"]
    spread = Counter(5 * (row["t"] // 5) for row in done)
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True).render(
        run=run,
        done=done,
        most_pictured=MOST_PICTURED,
        spread=[(low, spread[low]) for low in range(min(spread, default=0), max(spread, default=-1) + 1, 5)],
        **{status: [row["case"] for row in rows if row["status"] == status] for status in ("failed", "skipped")},
    )
    write_text(destination / "report.csv", _table(rows, jobs, source, destination))
    write_text(destination / "report.html", page)
