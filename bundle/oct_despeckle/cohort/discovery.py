"""What a tree holds: which files are volumes, which belong together as one, and which are neither."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from oct_despeckle.align.context import SMALLEST_SIDE, Scan, find_shifts
from oct_despeckle.cohort.records import RECORD_SUFFIX, read_record
from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.reading import blaming, read_file
from oct_despeckle.files.registry import extension, format_of, load_format, stem
from oct_despeckle.intensity.scale import fit_scale

#: Neighbours in real volumes match at 0.8 or more, and scans of different eyes at about 0.5.
LEAST_MATCH_IN_A_VOLUME = 0.7


@dataclass(frozen=True)
class Source:
    """One file, or the one-scan files of a volume in order. `problem` is why it cannot be read, if that is known."""

    paths: tuple[Path, ...]
    problem: str = ""


def natural_key(name: str) -> list[str | int]:
    """Sorts 2 before 10, whatever the letter case."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def _numbered_runs(paths: list[Path]) -> Iterator[list[tuple[int, Path]]]:
    """Files whose names differ only in one number, with that number. Case and separators do not count."""
    families = defaultdict(list)
    for path in paths:
        kind = extension(path).replace("jpeg", "jpg").replace("tiff", "tif")
        words = tuple(re.sub(r"[\W_]", "", word) for word in re.split(r"\d+", stem(path).casefold()))
        families[kind, words].append(([int(number) for number in re.findall(r"\d+", stem(path))], path))
    for family in families.values():
        variety = [len(set(column)) for column in zip(*(numbers for numbers, _ in family), strict=True)]
        counter = max((place for place, count in enumerate(variety) if count > 1), default=len(variety) - 1)
        runs = defaultdict(list)
        for numbers, path in family:
            runs[(*numbers[:counter], *numbers[counter + 1 :])].append((numbers[counter] if numbers else 0, path))
        yield from (sorted(run) for run in runs.values())


def _peek(path: Path) -> tuple[int, ...] | None:
    """The size of a one-scan image, () for a stack, and None for a file that will fail when it is read."""
    try:
        with blaming(path):
            return load_format(format_of(path)).peek(path)
    except InputError:
        return None


def _related(paths: list[Path]) -> bool:
    """Whether a few adjacent pairs show the same eye."""
    matches = []
    for start in sorted({len(paths) * sixth // 6 for sixth in (1, 2, 3, 4)} - {len(paths) - 1}):
        try:
            pair = np.stack([read_file(path)[0].array for path in paths[start : start + 2]])
        except ValueError:
            continue
        if min(pair.shape[1:]) >= SMALLEST_SIDE and pair.ndim == 3 and all(scan.min() != scan.max() for scan in pair):
            scale = fit_scale(pair)
            readings = (pair, pair.swapaxes(1, 2))  # depth may run either way
            matches.append(max(find_shifts(*(Scan(scale.to_unit(scan)) for scan in two))[1] for two in readings))
    return not matches or float(np.median(matches)) >= LEAST_MATCH_IN_A_VOLUME


def _as_series(run: list[tuple[int, Path]]) -> Source:
    for (number, path), (following, other) in pairwise(run):
        if number == following:
            problem = f"{path.parent}: {path.name} and {other.name} are both scan {number}; remove one"
            return Source(tuple(path for _, path in run), problem)
    return Source(tuple(path for _, path in run))


def _picture_sources(paths: list[Path], trust_names: bool) -> Iterator[Source]:
    for run in _numbered_runs(paths):
        sizes = {path: _peek(path) for _, path in run} if len(run) > 1 else {}
        usual = next((size for size, _ in Counter(sizes.values()).most_common() if size is not None), ())
        # A broken scan stays in, so that its volume fails and does not quietly lose a scan.
        members = [(number, path) for number, path in run if usual and sizes[path] in (usual, None)]
        is_volume = len(members) >= max(2, 0.75 * len(run))
        if is_volume and (trust_names or _related([path for _, path in members])):
            yield _as_series(members)
            run = sorted(set(run) - set(members))
        yield from (Source((path,)) for _, path in run)


def _dicom_sources(paths: list[Path]) -> Iterator[Source]:
    series = defaultdict(list)
    for path in paths:
        try:
            with blaming(path):
                place = load_format("dicom").place_in_series(path)
        except InputError:
            place = None
        if place:
            series[place[0]].append((place[1], natural_key(path.name), path))
        else:
            yield Source((path,))
    yield from (Source(tuple(path for *_, path in sorted(files))) for files in series.values())


def _folder_sources(paths: list[Path], trust_names: bool) -> list[Source]:
    by_format, sources = defaultdict(list), []
    for path in paths:
        try:
            by_format[format_of(path) if path.is_file() or extension(path) else ""].append(path)
        except OSError as error:
            sources.append(Source((path,), f"{path}: {one_line(error)}"))
    by_format.pop("", None)
    sources += _picture_sources(by_format.pop("pictures", []) + by_format.pop("tiff", []), trust_names)
    sources += _dicom_sources(by_format.pop("dicom", []))
    sources += [Source((path,)) for others in by_format.values() for path in others]
    return sorted(sources, key=lambda source: (natural_key(source.paths[0].name), source.paths[0].name))


def discover(
    root: Path, *, exclude: Path | None = None, trust_names: bool = False, outputs_too: bool = False
) -> list[Source]:
    """The sources in a file or tree, in a fixed order.

    Hidden files and the folder `exclude` are left out, and so are earlier outputs unless there is nothing else. With
    `trust_names`, numbered scans of one size are a volume however little they resemble each other.
    """
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    if not root.is_dir():
        return [Source((root,))]
    sources: list[Source] = []
    seen = {exclude.resolve()} if exclude and exclude.is_dir() else set()
    outputs: set[Path] = set()

    def unreadable(error: OSError) -> None:
        sources.append(Source((Path(error.filename),), f"{error.filename}: {one_line(error)}"))

    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        here = Path(folder).resolve()
        if here in seen:
            folders.clear()
            continue
        seen.add(here)
        folders[:] = sorted((name for name in folders if not name.startswith((".", "__MACOSX"))), key=natural_key)
        paths = [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        outputs.update(file for path in paths if path.name.endswith(RECORD_SUFFIX) for file in read_record(path)[1])
        fresh = [path for path in paths if path not in outputs]
        sources += _folder_sources(paths if outputs_too else fresh, trust_names)
    if not sources and outputs and not outputs_too:
        return discover(root, exclude=exclude, trust_names=trust_names, outputs_too=True)
    if not sources:
        raise InputError(f"{root}: no scans in this folder")
    return sources
