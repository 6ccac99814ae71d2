"""`oct-despeckle simulate`: a speckled volume and its truth, as files."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import WRITABLE, output_extension
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate

log = logging.getLogger(__name__)


def run(*, folder: Path, format: str = "nii.gz", overwrite: bool = False, looks: int = 1, **settings: Any) -> None:
    suffix = output_extension(format)
    as_folders = WRITABLE[suffix] == "pictures"
    targets = [folder / (name if as_folders else name + suffix) for name in ("noisy", "truth")]
    for target in targets:
        if target.exists() and not overwrite:
            raise InputError(f"{target}: already exists; move it, or pass --overwrite")
    with tqdm(desc="Simulating", unit="scan", leave=False, disable=None) as bar:
        made = simulate(speckle=Speckle(looks=looks), progress=bar.update, **settings)
    whole_numbers = WRITABLE[suffix] in ("pictures", "dicom")
    truth = made.truth.round().astype(np.uint8) if whole_numbers else made.truth
    for target, array in zip(targets, (made.noisy, truth), strict=True):
        paths = [target / f"{scan:04d}{suffix}" for scan in range(1, len(array) + 1)] if as_folders else [target]
        spacing = tuple(step or None for step in made.spacing_mm)
        volume = Volume(
            array, "sdw", spacing=spacing, derivation=f"simulated {target.name} {looks} {sorted(settings.items())}"
        )
        write_volume(paths, volume if len(array) > 1 else Volume(array[0], "dw", spacing=spacing[1:]))
    log.info("Wrote %s and %s", *targets)
