"""The Ignite evaluator that takes a cohort through the inferer. Reading and writing overlap with the network."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.networks.nets import DiffusionModelUNet
from tqdm import tqdm

from oct_despeckle.cohort.dataset import Item
from oct_despeckle.cohort.journal import Journal
from oct_despeckle.cohort.ledger import Ledger
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.quality import measure, thumbnails
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import Volume
from oct_despeckle.inference.inferer import DespeckleInferer

log = logging.getLogger(__name__)


class CohortEvaluator(SupervisedEvaluator):
    """`postprocessing` runs on a second thread, one job behind. Other arguments are `SupervisedEvaluator`'s."""

    inferer: DespeckleInferer
    network: DiffusionModelUNet

    def __init__(self, *, ledger: Ledger, postprocessing: Callable[[Item], Item], banner: str, **kwargs: Any) -> None:
        super().__init__(decollate=False, **kwargs)
        self.ledger, self.save, self.banner = ledger, postprocessing, banner
        self.writing: Future[Outcome] | None = None
        self.add_event_handler(Events.ITERATION_COMPLETED, lambda: setattr(self.state, "batch", None))

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.ledger.jobs:
            raise InputError("give both --dataset_dir and --output_dir")
        self.journal = Journal(self.ledger)
        log.info("%s", self.banner)
        with ThreadPoolExecutor(1) as self.writer:
            if self.state.epoch_length:
                super().run(global_epoch)
            self._wait_for_writer()
        self.journal.close()

    def _wait_for_writer(self) -> None:
        if self.writing:
            self.journal.add(self.writing.result())
        self.writing = None

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Item) -> dict[str, Any]:
        outcome = batchdata.get("outcome")
        if outcome is None:
            try:
                results = [self._despeckle(volume, batchdata["job"].number) for volume in batchdata["volumes"]]
            except Exception as error:  # one bad volume never stops a run
                outcome = Outcome.of_error(batchdata["job"], error, unnamed=True)
        self._wait_for_writer()
        if outcome is None:
            self.writing = self.writer.submit(self._finish, dict(batchdata), results)
        else:
            self.journal.add(outcome)
        batchdata.clear()
        return {}

    def _despeckle(self, volume: Volume, number: int) -> tuple[Volume, dict[str, Any]]:
        scans, case = volume.scans, f"Case {number}" if self.journal.is_tree else "Despeckling"
        result = np.empty_like(scans)
        with tqdm(desc=case, total=len(scans) * scans.shape[1], unit="scan", leave=False, disable=None) as bar:
            runs = [
                self.inferer.despeckle(one, self.network, bar.update, out)
                for one, out in zip(scans, result, strict=True)
            ]
        return volume.with_scans(result), {
            **volume.summary(),
            "t": max(run.t for run in runs),
            "linear": runs[0].linear,
        }

    def _finish(self, item: Item, results: list[tuple[Volume, dict[str, Any]]]) -> Outcome:
        try:
            after = [volume for volume, _ in results]
            pairs = [(old.scans[0], new.scans[0]) for old, new in zip(item["volumes"], after, strict=True)]
            series = [facts | measure(*pair) for (_, facts), pair in zip(results, pairs, strict=True)]
            if self.journal.report:
                self.journal.keep_pictures(item["input_sha256"], [thumbnails(*pair) for pair in pairs])
            record = self.save({**item, "pred": after, "series": series})["record"]
            return Outcome(item["job"].number, "done", "", series, record["outputs"])
        except Exception as error:
            return Outcome.of_error(item["job"], error)
