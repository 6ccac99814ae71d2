"""This rank's share of a cohort, loaded one case at a time."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from torch.utils.data import Dataset

from oct_despeckle.cohort.naming import Job
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.outputs import OutputStore
from oct_despeckle.distributed import world
from oct_despeckle.files.registry import FORMATS, extension

Item = dict[str, Any]
#: An item for each series of a case, or the outcome of a case that is finished already or cannot be done.
Case = list[Item] | Outcome
#: In bytes. A larger file may be a whole stack, and a batch of those would not fit in memory.
LARGEST_LOOSE_SCAN = 2_000_000


class CohortDataset(Dataset[Case]):
    """Each item has what `transform` made of the case's source, and the number of its "case"."""

    def __init__(self, *, outputs: OutputStore, transform: Callable[[Item], Item | list[Item]]) -> None:
        rank, ranks = world()
        self.outputs, self.transform, self.data = outputs, transform, outputs.jobs[rank::ranks]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Case:
        job, outputs = self.data[index], self.outputs
        try:
            if job.targets and not job.source.problem and (record := outputs.finished(job)):
                return Outcome(job.number, "done", "", record["series"], outputs.derivation(job), resumed=True)
            loaded = self.transform({"image": job.source, "case": job.number})
            items = loaded if isinstance(loaded, list) else [loaded]
            outputs.input_hash(job)  # of the file as it was read, should it change before the result is written
            outputs.check_free(job, outputs.planned_files(job, [item["volume"] for item in items]))
            return items
        except Exception as error:  # one bad file never stops a run
            return Outcome.of_error(job, error)


def _is_loose_scan(job: Job) -> bool:
    path, *others = job.source.paths
    is_picture = not others and FORMATS.get(extension(path)) in ("pictures", "tiff")
    return is_picture and path.is_file() and path.stat().st_size <= LARGEST_LOOSE_SCAN


def batches(dataset: CohortDataset, size: int) -> list[list[int]]:
    """A loader's `batch_sampler`: loose scans go up to `size` at a time, to keep the device busy; others alone."""
    runs = groupby(range(len(dataset)), lambda index: _is_loose_scan(dataset.data[index]))
    sized = ((list(run), size if loose else 1) for loose, run in runs)
    return [run[start : start + step] for run, step in sized for start in range(0, len(run), step)]
