"""`oct-despeckle fuse`: self-fusion of each volume, with the same loading, saving and resuming as `denoise`."""

from pathlib import Path

import numpy as np
from monai.transforms import Compose
from tqdm import tqdm

from oct_despeckle import distributed
from oct_despeckle.align.transforms import fuse_volume
from oct_despeckle.cohort.dataset import CohortDataset, Item
from oct_despeckle.cohort.journal import Journal
from oct_despeckle.cohort.ledger import Ledger
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.errors import check_number
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.inference.transforms import CombineRepeatsd, LoadImageVolumed, SaveImageVolumed


def _fused(volume: Volume, radius: int, weights: str) -> Volume:
    scans = volume.scans
    with tqdm(desc="Fusing", total=len(scans) * scans.shape[1], unit="scan", leave=False, disable=None) as bar:
        return volume.with_scans(
            np.stack([fuse_volume(one, radius=radius, weights=weights, progress=bar.update) for one in scans])
        )


def _finish(item: Item, radius: int, weights: str) -> Outcome:
    try:
        if all("s" not in volume.axes for volume in item["volumes"]):
            raise NotBScans(f"{item['source'].paths[0]}: a single scan has no neighbours to fuse with")
        fused = [_fused(volume, radius, weights) for volume in item["volumes"]]
        record = SaveImageVolumed()({**item, "pred": fused, "series": [volume.summary() for volume in fused]})["record"]
        return Outcome(item["job"].number, "done", "", record["series"], record["outputs"])
    except Exception as error:  # one bad volume never stops a run
        return Outcome.of_error(item["job"], error)


def run(
    *,
    dataset_dir: Path,
    output_dir: Path,
    radius: int = 3,
    weights: str = "patch",
    axes: str | None = None,
    repeats: str | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    check_number("radius", radius, 1, 50)
    load = Compose([LoadImageVolumed(axes=axes), CombineRepeatsd(repeats=repeats)])
    settings = {"radius": radius, "weights": weights, "axes": axes, "repeats": repeats}
    ledger = Ledger(source=dataset_dir, destination=output_dir, settings=settings, format=format, overwrite=overwrite)
    distributed.join("cpu")
    dataset, journal = CohortDataset(ledger=ledger, transform=load), Journal(ledger, report=False)
    for index in range(len(dataset)):
        item = dataset[index]
        journal.add(item.get("outcome") or _finish(item, radius, weights))
    journal.close()
    distributed.leave()
