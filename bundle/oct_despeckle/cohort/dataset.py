"""This rank's share of a cohort, loaded one job at a time."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import Dataset

from oct_despeckle.cohort.ledger import Ledger
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.distributed import world

Item = dict[str, Any]


class CohortDataset(Dataset[Item]):
    """An item has "volumes" to process, or the "outcome" of a job that is finished already or cannot be done."""

    def __init__(self, *, ledger: Ledger, transform: Callable[[Item], Item]) -> None:
        rank, ranks = world()
        self.ledger, self.transform, self.data = ledger, transform, ledger.jobs[rank::ranks]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Item:
        job = self.data[index]
        item: Item = {"job": job, "ledger": self.ledger, "source": job.source, "in_tree": len(self.ledger.jobs) > 1}
        try:
            if not job.source.problem and (record := self.ledger.finished(job)):
                return {"outcome": Outcome(job.number, "done", "", record["series"], record["outputs"], resumed=True)}
            item = self.transform(item)
            self.ledger.check_free(job, (path for paths in job.outputs(item["volumes"]) for path in paths))
            return {**item, "input_sha256": self.ledger.hash_input(job)}
        except Exception as error:  # one bad file never stops a run
            return {"outcome": Outcome.of_error(job, error)}
