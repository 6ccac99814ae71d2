"""`oct-despeckle inspect`: a table of what a tree holds."""

from pathlib import Path

import numpy as np

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.errors import InputError, printable
from oct_despeckle.files.reading import blaming
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.inference.transforms import LoadImageVolumed
from oct_despeckle.intensity.noise import volume_noise
from oct_despeckle.intensity.scale import fit_scale, sample_scans

LAYOUT = "{:>4}  {:<20}  {:<4}  {:<7}  {:<20}  {:<3}  {:>12}  {}"


def _micrometres(millimetres: float | None) -> str:
    return np.format_float_positional(1000 * millimetres, 3, fractional=False, trim="-") if millimetres else "?"


def _facts(volume: Volume, stated: str) -> list[str]:
    scans = volume.scans[0]
    scale = fit_scale(scans, volume.scale or stated)
    noise = 50 * volume_noise([scale.to_unit(scan) for scan in sample_scans(scans)])
    spacing = " x ".join(_micrometres(step) for step in volume.spacing)
    return [
        " x ".join(map(str, volume.array.shape)),
        volume.axes,
        volume.array.dtype.name,
        spacing if any(volume.spacing) else "?",
        volume.laterality or "?",
        f"{'of log ' if scale.linear else ''}{noise:.1f}%",
    ]


def run(*, source: Path, axes: str | None = None, scale: str = "auto") -> None:
    loader, sources, unreadable = LoadImageVolumed(axes=axes, scale=scale), discover(source, skipped_too=True), 0
    print(LAYOUT.format("case", "shape", "axes", "dtype", "spacing (um)", "eye", "noise", "path"))
    for number, one in enumerate(sources, 1):
        name = str(one.paths[0]) + (f" and {len(one.paths) - 1} more" if len(one.paths) > 1 else "")
        try:
            for volume in loader.read(one):
                with blaming(one.paths[0]):
                    facts = _facts(volume, scale)
                notes = "".join(f"; {note}" for note in (one.note, *volume.notes) if note)
                print(LAYOUT.format(number, *facts, printable(name + notes)), flush=True)
        except InputError as error:
            skipped = isinstance(error, NotBScans)
            unreadable += not skipped
            print(f"{number:>4}  {'skipped' if skipped else 'UNREADABLE'}: {printable(error)}", flush=True)
    if unreadable:
        raise InputError(f"{unreadable} of {len(sources)} cannot be read")
