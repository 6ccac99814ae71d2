"""One run over a cohort, from taking its output folder to its report and an honest exit status."""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import Timeout

from oct_despeckle import __version__
from oct_despeckle.cohort import progress
from oct_despeckle.cohort.naming import Job
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.outputs import OutputStore, Result
from oct_despeckle.cohort.report import Report
from oct_despeckle.cohort.review import Processed, describe
from oct_despeckle.distributed import agree, world
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import locked, write_text

#: Held in a tree's output folder for the whole run. Runs of one case may share a folder, as each locks its own files.
RUN_LOCK = ".oct-despeckle.lock"


class CohortRun:
    """Takes each case's results, writes them on a second thread, and collects the outcomes of all ranks.

    Args:
        settings: those of loading and saving, for the record. The inferer's own join them.
        report: whether results are judged, and a tree gets a report.
        names: whether the report's page shows paths.
    """

    def __init__(
        self, *, outputs: OutputStore, model_sha256: str | None, settings: dict[str, Any], report: bool, names: bool
    ) -> None:
        self.outputs, self.model_sha256, self.settings = outputs, model_sha256, settings
        self.is_tree, self.judges = len(outputs.jobs) > 1, report is True
        page = Report(outputs, names=names is True)
        self.report = page if self.judges and (self.is_tree or page.is_there()) else None
        self.outcomes: list[Outcome] = []
        self._kept: list[Result] = []
        self._pending: deque[Future[Outcome] | Outcome] = deque()

    @contextmanager
    def session(self, settings: dict[str, Any], pipeline_sha256: str) -> Iterator[None]:
        """Raises at its end if anything failed, or nothing could be done."""
        self.outputs.recipe = {
            "version": __version__,
            "model_sha256": self.model_sha256,
            "settings": json.loads(json.dumps(settings | self.settings, default=str)),
            "pipeline_sha256": pipeline_sha256,
        }
        self.outcomes, self._libraries = [], {name: version(name) for name in ("torch", "monai")}
        with self._holding_the_folder():
            if self.report:
                self.report.check_free()
            self._writer = ThreadPoolExecutor(1)
            try:
                yield
                self.wait()
            finally:
                self._writer.shutdown(cancel_futures=True)
            outcomes = self._gather()
            if world()[0] == 0:
                progress.conclude(
                    self.report.write(outcomes, self._libraries) if self.report else outcomes, bool(self.report)
                )

    @contextmanager
    def _holding_the_folder(self) -> Iterator[None]:
        folder, is_busy = self.outputs.destination, False
        with ExitStack() as stack:
            if (self.is_tree or self.report) and world()[0] == 0:
                if not folder.exists():
                    stack.callback(_remove_if_empty, folder)
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(locked(folder / RUN_LOCK, wait=False))
                except Timeout:
                    is_busy = True
            if agree(is_busy):
                raise InputError(f"{folder}: another run is writing to this folder; wait for it, or choose another")
            yield

    def keep(self, result: Result) -> None:
        """The saver hands over each series of the case in hand."""
        self._kept.append(result)

    def finish(self, number: int, processed: list[Processed]) -> None:
        """Starts to write what was kept of a case."""
        results, self._kept = self._kept, []
        self._pending.append(self._writer.submit(self._write, self.outputs.jobs[number - 1], processed, results))

    def end(self, outcome: Outcome) -> None:
        """For a case that has nothing to write."""
        self._kept = []
        self._pending.append(outcome)

    def wait(self) -> None:
        """Until all cases so far are written, and the user is told of them."""
        while self._pending:
            pending = self._pending.popleft()
            self.outcomes.append(outcome := pending if isinstance(pending, Outcome) else pending.result())
            progress.tell(outcome, self.outputs.jobs)

    def _write(self, job: Job, processed: list[Processed], results: list[Result]) -> Outcome:
        try:
            series = [describe(one, job.source, judge=self.judges) for one in processed]
            if self.report:  # before the outputs, so that no finished case lacks them after a kill
                self.report.keep_pictures(job, processed, series)
            if results:  # a config may save in a way of its own
                series = self.outputs.commit(job, results, {"libraries": self._libraries, "series": series})["series"]
            return Outcome(job.number, "done", "", series, self.outputs.derivation(job))
        except Exception as error:
            return Outcome.of_error(job, error)

    def _gather(self) -> list[Outcome]:
        """Rank 0 gets the outcomes of all."""
        rank, ranks = world()
        if ranks == 1:
            return self.outcomes
        shares = [self.outputs.destination / f".rank-{other}.json" for other in range(1, ranks)]
        if rank and self.is_tree:
            write_text(shares[rank - 1], json.dumps([asdict(outcome) for outcome in self.outcomes]))
        agree(0)  # waits for the others
        outcomes = list(self.outcomes)
        for share in shares if self.is_tree and rank == 0 else ():
            outcomes += (Outcome(**fields) for fields in json.loads(share.read_bytes()))
            share.unlink()
        return sorted(outcomes, key=lambda outcome: outcome.number)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
