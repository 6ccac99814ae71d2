"""Collects outcomes from all ranks, tells the user, and ends the run with a report and an honest exit status."""

import json
import logging
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from oct_despeckle.cohort.ledger import Ledger
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.report import write_report
from oct_despeckle.distributed import agree, world
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import write_text
from oct_despeckle.files.registry import header_text

log = logging.getLogger(__name__)

LETTERS = {"r": "repeats", "s": "scans", "d": "depth", "w": "width"}


class Journal:
    """In a tree, each outcome is kept in the destination's `.report` folder, for other ranks and later runs.

    Progress is logged by case number, since paths often hold patients' names. Only errors name files.
    """

    def __init__(self, ledger: Ledger, *, report: bool = True) -> None:
        self.ledger, self.is_tree = ledger, len(ledger.jobs) > 1
        self.report, self.outcomes = report and self.is_tree, list[Outcome]()
        for name, mark in (("report.csv", "case,series,status"), ("report.html", "oct-despeckle report")):
            path = ledger.destination / name
            if self.report and path.exists() and mark not in header_text(path) and not ledger.overwrite:
                raise InputError(f"{path}: already exists and is no earlier report; move it, or pass --overwrite")

    def _path(self, name: object) -> Path:
        return self.ledger.destination / ".report" / f"{name}.json"

    def keep_pictures(self, input_sha256: str, pictures: list[list[str]]) -> None:
        """Before the outputs are written, so that no finished job lacks them after a kill."""
        try:
            write_text(self._path(self.ledger.derivation(input_sha256)), json.dumps(pictures))
        except OSError:
            log.warning("A volume's pictures for the report could not be saved")

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        case = f"Case {outcome.number} of {len(self.ledger.jobs)}: " if self.is_tree else ""
        for series in outcome.series:
            axes = ", ".join(f"{n} {LETTERS[a]}" for n, a in zip(series["shape"], series["axes"], strict=True))
            notes = [f"t = {series['t']}", *["linear intensity"] * series["linear"]] if "t" in series else []
            log.info("%s%s", case, "; ".join([axes, *notes, *["already done"] * outcome.resumed]))
        if outcome.cause and self.is_tree:
            log.warning("%s%s%s", case, outcome.status, "" if self.report else f": {outcome.cause}")

    def _gather(self) -> list[Outcome]:
        rank, ranks = world()
        if ranks == 1:
            return self.outcomes
        write_text(self._path(f"rank-{rank}"), json.dumps([asdict(outcome) for outcome in self.outcomes]))
        agree(0)  # waits for the others
        shares = [json.loads(self._path(f"rank-{other}").read_bytes()) for other in range(ranks)]
        return sorted((Outcome(**fields) for share in shares for fields in share), key=lambda outcome: outcome.number)

    def _with_pictures(self, outcome: Outcome) -> Outcome:
        if outcome.status != "done":
            return outcome
        record = json.loads(self.ledger.jobs[outcome.number - 1].record.read_bytes())
        path = self._path(self.ledger.derivation(record["input_sha256"]))
        return replace(outcome, pictures=json.loads(path.read_bytes())) if path.is_file() else outcome

    def close(self) -> None:
        """Raises if anything failed, or nothing could be done."""
        if not self.is_tree:
            if self.outcomes and self.outcomes[0].cause:
                raise InputError(self.outcomes[0].cause)
            return
        outcomes, ledger = self._gather(), self.ledger
        if world()[0]:
            return
        counts = Counter(outcome.status for outcome in outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in ("done", "failed", "skipped"))
        if self.report:
            pictured = [self._with_pictures(outcome) for outcome in outcomes]
            write_report(pictured, ledger.jobs, ledger.source, ledger.destination, ledger.run)
            summary += "; report.html in the output folder shows the results, and report.csv the files and causes"
        if counts["failed"] or not counts["done"]:
            raise InputError(summary)
        log.info("%s", summary)
