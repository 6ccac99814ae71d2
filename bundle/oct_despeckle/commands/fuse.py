"""`oct-despeckle fuse`: self-fusion of each volume, with the same loading, saving and resuming as `denoise`."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from oct_despeckle import distributed
from oct_despeckle.align.transforms import RegisterNeighboursd, fuse_volume
from oct_despeckle.cohort.dataset import CohortDataset, Item
from oct_despeckle.cohort.journal import Journal
from oct_despeckle.cohort.ledger import Ledger
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.inference.transforms import LoadImageVolumed, SaveImageVolumed


def _fused(volume: Volume, settings: dict[str, Any]) -> Volume:
    scans = volume.scans
    with tqdm(desc="Fusing", total=len(scans) * scans.shape[1], unit="scan", leave=False, disable=None) as bar:
        return volume.with_scans(np.stack([fuse_volume(one, **settings, progress=bar.update) for one in scans]))


def _finish(item: Item, settings: dict[str, Any]) -> Outcome:
    try:
        if all("s" not in volume.axes for volume in item["volumes"]):
            raise NotBScans(f"{item['source'].paths[0]}: a single scan has no neighbours to fuse with")
        fused = [_fused(volume, settings) for volume in item["volumes"]]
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
    registration: str = "demons",
    axes: str | None = None,
    repeats: str | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    RegisterNeighboursd(radius=radius, method=registration)  # checks both before any work
    load = LoadImageVolumed(axes=axes, repeats=repeats)
    fusion = {"radius": radius, "weights": weights, "registration": registration}
    settings = {**fusion, "axes": axes, "repeats": repeats}
    ledger = Ledger(source=dataset_dir, destination=output_dir, settings=settings, format=format, overwrite=overwrite)
    distributed.join("cpu")
    dataset, journal = CohortDataset(ledger=ledger, transform=load), Journal(ledger, report=False)
    for index in range(len(dataset)):
        item = dataset[index]
        journal.add(item.get("outcome") or _finish(item, fusion))
    journal.close()
    distributed.leave()
