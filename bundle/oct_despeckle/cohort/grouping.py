"""Which one-scan files belong together as a volume: numbered pictures, and the files of a DICOM series."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from oct_despeckle.align.context import Scan, find_shifts
from oct_despeckle.align.depth import SMALLEST_SIDE
from oct_despeckle.cohort.sources import Source, natural_key
from oct_despeckle.errors import InputError
from oct_despeckle.files.reading import blaming, read_file
from oct_despeckle.files.registry import extension, format_of, load_format, stem
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.intensity.scale import fit_scale

#: Neighbours in real volumes match at 0.8 or more, and scans of different eyes at about 0.5.
LEAST_MATCH_IN_A_VOLUME = 0.7
#: Numbered scans are a volume, with a few strays, if this share of them has one size.
LEAST_SHARE_OF_ONE_SIZE = 0.75
#: The scans of one volume compress alike. A file this many times larger or smaller may be something else.
ODD_FILE_SIZE = 1.5

OTHER_SIZE = "not part of the volume in its folder, since its size differs"
MIXED_SIZES = "not joined into a volume, since the numbered scans in its folder differ in size"
UNRELATED = "not joined into a volume, since the numbered scans in its folder do not resemble each other"


def _numbered_runs(paths: list[Path]) -> Iterator[dict[Path, int]]:
    """Files whose names differ only in one number, in order, with that number. Case and separators do not count."""
    families = defaultdict(list)
    for path in paths:
        kind, name = extension(path).replace("jpeg", "jpg").replace("tiff", "tif"), stem(path)
        words = tuple(re.sub(r"[\W_]", "", word) for word in re.split(r"\d+", name.casefold()))
        families[kind, words].append(([int(number) for number in re.findall(r"\d+", name)], path))
    for family in families.values():
        variety = [len(set(column)) for column in zip(*(numbers for numbers, _ in family), strict=True)]
        counter = max((place for place, count in enumerate(variety) if count > 1), default=len(variety) - 1)
        runs = defaultdict(list)
        for numbers, path in family:
            runs[(*numbers[:counter], *numbers[counter + 1 :])].append((numbers[counter] if numbers else 0, path))
        yield from ({path: number for number, path in sorted(run)} for run in runs.values())


def _peek(path: Path) -> tuple[int, ...] | None:
    """The size of a one-scan image, () for a stack, and None for a file that will fail when it is read."""
    try:
        with blaming(path):
            return load_format(format_of(path)).peek(path)
    except InputError:
        return None


def _is_no_scan(path: Path) -> bool:
    try:
        read_file(path)
    except InputError as error:
        return isinstance(error, NotBScans)
    return False


def _photographs(paths: list[Path]) -> set[Path]:
    """The files that are no scans, such as a colour fundus picture of the scans' own size.

    Reading every file would double the cost of reading, so only the likely ones are: those at either end, and those of
    an odd length. One that escapes fails its volume by name.
    """
    lengths = {path: path.stat().st_size if path.exists() else 0 for path in paths}
    usual, is_no_scan = median(lengths.values()), cache(_is_no_scan)
    odd = (path for path in paths if not usual / ODD_FILE_SIZE <= lengths[path] <= usual * ODD_FILE_SIZE)
    found = set(filter(is_no_scan, odd))
    for from_one_end in (paths, reversed(paths)):
        for path in from_one_end:
            if not is_no_scan(path):
                break
            found.add(path)
    return found


def _match(pair: list[Path]) -> bool | None:
    """Whether two scans show the same eye, or None if they cannot be compared."""
    try:
        scans = np.stack([read_file(path)[0].array for path in pair])
    except ValueError:
        return None
    if scans.ndim != 3 or min(scans.shape[1:]) < SMALLEST_SIDE or any(scan.min() == scan.max() for scan in scans):
        return None
    scale = fit_scale(scans, "log")
    first, second = (scale.to_unit(scan) for scan in scans)
    readings = ((first, second), (first.T.copy(), second.T.copy()))  # depth may run either way
    return any(find_shifts(Scan(one), Scan(other))[1] >= LEAST_MATCH_IN_A_VOLUME for one, other in readings)


def _related(paths: list[Path]) -> bool:
    """Whether at least half of a few adjacent pairs show the same eye. It stops once that is settled."""
    starts = sorted({len(paths) * sixth // 6 for sixth in (1, 2, 3, 4)} - {len(paths) - 1})
    lead = 0
    for tried, start in enumerate(starts, 1):
        lead += {True: 1, False: -1, None: 0}[_match(paths[start : start + 2])]
        if abs(lead + 0.5) > len(starts) - tried:
            break
    return lead >= 0


def _as_series(members: list[Path], numbers: dict[Path, int]) -> Source:
    for path, other in pairwise(members):
        if numbers[path] == numbers[other]:
            problem = f"{path.parent}: {path.name} and {other.name} are both scan {numbers[path]}; remove one"
            return Source(tuple(members), problem)
    return Source(tuple(members))


def _run_sources(run: dict[Path, int], trust_names: bool) -> Iterator[Source]:
    sizes = {path: _peek(path) for path in run} if len(run) > 1 else {}
    usual = next((size for size, _ in Counter(sizes.values()).most_common() if size is not None), ())
    # A broken scan stays in, so that its volume fails and does not quietly lose a scan.
    members = [path for path in run if usual and sizes[path] in (usual, None)]
    note, photographs = MIXED_SIZES if usual else "", set[Path]()
    if len(members) >= max(2, LEAST_SHARE_OF_ONE_SIZE * len(run)):
        note = UNRELATED
        if trust_names or _related(members):
            photographs = _photographs(members)
            note, members = OTHER_SIZE, [path for path in members if path not in photographs]
            if members:
                yield _as_series(members, run)
            run = dict(run.items() - {(path, run[path]) for path in members})
    yield from (Source((path,), note="" if path in photographs else note) for path in run)


def picture_sources(paths: list[Path], trust_names: bool) -> Iterator[Source]:
    """The pictures of one folder. With `trust_names`, numbered scans of one size need not resemble each other."""
    for run in _numbered_runs(paths):
        yield from _run_sources(run, trust_names)


def dicom_sources(paths: list[Path]) -> Iterator[Source]:
    """The DICOM files of a whole tree. A series may span folders; copies of it in several folders stay apart."""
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
    for files in series.values():
        are_copies = len({(place, path.parent) for place, _, path in files}) > len({place for place, *_ in files})
        parts = defaultdict(list)
        for *_, path in sorted(files):
            parts[path.parent if are_copies else None].append(path)
        yield from (Source(tuple(part)) for part in parts.values())
