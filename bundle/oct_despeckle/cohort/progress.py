"""What the terminal shows. Cases go by number, since paths often hold patients' names; only errors name files."""

import logging
from collections import Counter
from typing import Any

from oct_despeckle.cohort.naming import Job
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.errors import InputError, printable

log = logging.getLogger(__name__)

LETTERS = {"r": "repeats", "s": "scans", "d": "depth", "w": "width"}
#: The last line names this many of the cases to check. The report has them all.
MOST_LISTED = 20


def _line(series: dict[str, Any], resumed: bool) -> str:
    parts = [", ".join(f"{size} {LETTERS[axis]}" for size, axis in zip(series["shape"], series["axes"], strict=True))]
    if "t" in series:
        parts += [f"t = {series['t']}", *["linear intensity"] * series["linear"]]
    parts += [*series["notes"], *["already done"] * resumed]
    if "verdict" in series:
        parts.append("check: " + "; ".join(series["reasons"]) if series["reasons"] else "ok")
    return "; ".join(parts)


def tell(outcome: Outcome, jobs: list[Job]) -> None:
    case = f"Case {outcome.number} of {len(jobs)}: " if len(jobs) > 1 else ""
    for series in outcome.series:
        log.log(
            logging.WARNING if series.get("reasons") else logging.INFO, "%s%s", case, _line(series, outcome.resumed)
        )
    if case and outcome.status == "failed":
        log.error("%sfailed: %s", case, printable(outcome.cause))
    elif case and outcome.status == "skipped":
        first = jobs[outcome.number - 1].source.paths[0]
        cause = outcome.cause.removeprefix(f"{first}: ").removeprefix(f"{first.parent}: ")
        log.warning("%sskipped: %s", case, printable(cause))


def conclude(outcomes: list[Outcome], has_report: bool) -> None:
    """Raises if anything failed, or nothing could be done."""
    if len(outcomes) == 1:
        if outcomes[0].cause:
            raise InputError(outcomes[0].cause)
        return
    counts = Counter(outcome.status for outcome in outcomes)
    summary = ", ".join(f"{counts[status]} {status}" for status in ("done", "failed", "skipped"))
    if doubtful := [str(one.number) for one in outcomes if any(series.get("reasons") for series in one.series)]:
        more = " and others" if len(doubtful) > MOST_LISTED else ""
        summary += f"; {len(doubtful)} to check (case {', '.join(doubtful[:MOST_LISTED])}{more})"
    if has_report:
        summary += "; report.html in the output folder shows the results, and report.csv the files and causes"
    if counts["failed"] or not counts["done"]:
        raise InputError(summary)
    log.info("%s", summary)
