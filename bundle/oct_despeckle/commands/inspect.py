"""`oct-despeckle inspect`: a table of what a tree holds."""

from pathlib import Path

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import parse_axes
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.intensity.noise import volume_noise
from oct_despeckle.intensity.scale import fit_scale, sample_scans

LAYOUT = "{:>4}  {:<20}  {:<4}  {:<7}  {:<20}  {:<3}  {:>12}  {}"


def _facts(volume: Volume) -> list[str]:
    scans = volume.scans[0]
    scale = fit_scale(scans)
    noise = 50 * volume_noise([scale.to_unit(scan) for scan in sample_scans(scans)])
    spacing = " x ".join(f"{1000 * step:.3g}" if step else "?" for step in volume.spacing)
    return [
        " x ".join(map(str, volume.array.shape)),
        volume.axes,
        volume.array.dtype.name,
        spacing if any(volume.spacing) else "?",
        volume.laterality or "?",
        f"{'of log ' if scale.floor else ''}{noise:.1f}%",
    ]


def _printable(text: object) -> str:
    """A file's name must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(text))


def run(*, source: Path, axes: str | None = None) -> None:
    axes = axes and parse_axes(axes)
    sources, unreadable = discover(source), 0
    print(LAYOUT.format("case", "shape", "axes", "dtype", "spacing (um)", "eye", "noise", "path"))
    for number, one in enumerate(sources, 1):
        name = str(one.paths[0]) + (f" and {len(one.paths) - 1} more" if len(one.paths) > 1 else "")
        try:
            if one.problem:
                raise InputError(one.problem)
            for volume in read_volumes(one.paths, axes, in_tree=len(sources) > 1):
                print(LAYOUT.format(number, *_facts(volume), _printable(name)), flush=True)
        except InputError as error:
            skipped = isinstance(error, NotBScans)
            unreadable += not skipped
            print(f"{number:>4}  {'skipped' if skipped else 'UNREADABLE'}: {_printable(error)}", flush=True)
    if unreadable:
        raise InputError(f"{unreadable} of {len(sources)} cannot be read")
