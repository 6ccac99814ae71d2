"""A row for every series of every case, worst first, and `report.csv`, which maps them to their files."""

import csv
import io
from typing import Any

from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.outputs import OutputStore
from oct_despeckle.cohort.verdict import concern

Row = dict[str, Any]
FIGURES = ("t", "noise_removed", "residual_structure", "mean_shift")
COLUMNS = (
    *("case", "series", "status", "verdict", "reason", *FIGURES),
    *("shape", "axes", "laterality", "scale", "input", "files", "output", "cause", "notes"),
)
#: The order of the rows: what has no result, what needs a look, the rest, and what held no scans.
STATES = ("failed", "check", "ok", "skipped")
NO_RESULT = {
    "failed": "It failed, and report.csv gives the cause.",
    "skipped": "It holds no structural B-scans, and report.csv says what it is.",
}


def _rows(outcome: Outcome, outputs: OutputStore) -> list[Row]:
    job, rows = outputs.jobs[outcome.number - 1], []
    case = {
        "case": outcome.number,
        "of": len(outcome.series),
        "status": outcome.status,
        "cause": outcome.cause,
        "derivation": outcome.derivation,
        "input": "./" + job.source.paths[0].relative_to(outputs.source).as_posix(),
        "files": len(job.source.paths),
    }
    if outcome.status != "done":
        return [
            case | {"series": 1, "state": outcome.status, "verdict": "check", "reasons": [NO_RESULT[outcome.status]]}
        ]
    for number, series in enumerate(outcome.series, 1):
        row = series | case | {"series": number, "state": series["verdict"]}
        row["shape"] = " x ".join(map(str, series["shape"]))
        if "output" in series:
            row["output"] = "./" + (job.record.parent / series["output"]).relative_to(outputs.destination).as_posix()
        rows.append(row)
    return rows


def ranked_rows(outcomes: list[Outcome], outputs: OutputStore) -> list[Row]:
    rows = (row for outcome in outcomes for row in _rows(outcome, outputs))
    return sorted(rows, key=lambda row: (STATES.index(row["state"]), -concern(row), row["case"]))


def as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # the mark makes Excel read accents correctly
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        words = {"reason": row["cause"] or "; ".join(row["reasons"]), "notes": "; ".join(row.get("notes", ()))}
        writer.writerow(as_text(words.get(column, row.get(column))) for column in COLUMNS)
    return text.getvalue()
