"""Where each source's output goes. No two sources ever get the same name, whatever they turn out to hold."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.cohort.grouping import OTHER_SIZE
from oct_despeckle.cohort.records import RECORD_SUFFIX
from oct_despeckle.cohort.sources import Source
from oct_despeckle.errors import InputError, printable
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.registry import (
    DETACHED,
    REPLACEMENTS,
    WRITABLE,
    data_file_for,
    extension,
    output_extension,
    stem,
)
from oct_despeckle.files.volume import NotBScans, Volume

log = logging.getLogger(__name__)

#: The formats that hold any float32 volume as it is.
FLOAT_FORMATS = ("nifti", "itk_images", "tiff", "arrays")
#: Where a name could be another job's base with a series number or "uncertainty" after it.
AFTER_A_BASE = re.compile(r"_(?=\d|uncertainty)")


def _one_scan_a_file(path: Path) -> bool:
    return WRITABLE.get(extension(path)) == "pictures"


def holds_floats(path: Path) -> bool:
    return WRITABLE.get(extension(path)) in FLOAT_FORMATS


def holds_spacing(path: Path) -> bool:
    return WRITABLE.get(extension(path)) not in ("pictures", "arrays")


@dataclass(frozen=True, slots=True)
class Job:
    """A source and its `targets` in one folder: one file, or one for each of the source's, or none if it is skipped.

    Attributes:
        base: starts the names that depend on what the source holds: those of several series, and of standard errors.
        split_into: the folder for numbered files, if a volume is bound for a one-scan format.
    """

    number: int
    source: Source
    targets: tuple[Path, ...]
    base: str = ""
    split_into: Path | None = None

    @property
    def record(self) -> Path:
        return self.targets[0].with_name(self.targets[0].name + RECORD_SUFFIX)

    def outputs(self, volume: Volume, series: int, of: int) -> tuple[Path, ...]:
        """The files for one of the series that the source turned out to hold, counted from 0."""
        first, scans = self.targets[0], volume.scans.shape[0] * volume.scans.shape[1]
        if len(self.targets) > 1:  # combined repeats leave fewer scans, each named for the first of its frames
            return self.targets[:: max(1, len(self.targets) // scans)]
        label, suffix = _label(volume, series, of), first.name[len(stem(first)) :]
        if scans > 1 and self.split_into:
            return tuple(self.split_into / label[1:] / f"{scan:04d}{suffix}" for scan in range(1, scans + 1))
        return (first.with_name(self.base + label + suffix) if label else first,)

    def uncertainty_output(self, volume: Volume, series: int, of: int) -> Path:
        """One file beside the result, in the same format if that holds floats."""
        first = self.targets[0]
        suffix = extension(first) if holds_floats(first) else ".tif" if _one_scan_a_file(first) else ".nii.gz"
        return first.with_name(f"{self.base}{_label(volume, series, of)}_uncertainty{suffix}")


def _label(volume: Volume, series: int, of: int) -> str:
    return f"_{series + 1}{volume.laterality and '_' + volume.laterality}" if of > 1 else ""


def _alternatives(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


class _Folder:
    """The names in one output folder. Letter case does not tell names apart, as on many disks."""

    def __init__(self) -> None:
        self.files, self.folders, self.bases = set[str](), set[str](), set[str]()
        self.stems = Counter[str]()

    def take(self, path: Path) -> Path:
        self.files.update(self._keys(path))
        self.stems[stem(path).casefold()] += 1
        self.bases.update(path.name[: match.start()].casefold() for match in AFTER_A_BASE.finditer(path.name.lower()))
        return path

    def is_free(self, path: Path) -> bool:
        return not any(key in self.files or key in self.folders for key in self._keys(path))

    def _keys(self, path: Path) -> list[str]:
        data_file = [data_file_for(path).name] if extension(path) in DETACHED else []
        return [name.casefold() for name in (path.name, *data_file)]

    def has_alone(self, target: Path) -> bool:
        """Whether the target's stem is free to name a folder."""
        key = stem(target).casefold()
        return self.stems[key] == 1 and key not in self.folders and key not in self.files

    def take_base(self, target: Path, source: Path) -> str:
        """The target's stem, or else the source's whole name, if what is made from it can clash with nothing."""

        def is_unique(base: str) -> bool:
            key = base.casefold()
            is_taken = key in self.bases or key in self.folders or (key in self.files and base != stem(target))
            return self.stems[key] == (base == stem(target)) and not is_taken

        base = next(filter(is_unique, chain([stem(target)], _alternatives(source.name))))
        self.bases.add(base.casefold())
        return base


def _renamed(source: Source, folder: Path, wanted: str) -> list[tuple[Path, Path]]:
    """Each file that names an output, with the name that it gets if nothing else wants that."""
    paths = source.paths
    if wanted and not _one_scan_a_file(Path(f"scan{wanted}")):
        paths = paths[:1]
    suffixes = (wanted or REPLACEMENTS.get(extension(path)) for path in paths)
    return [
        (path, folder / (stem(path) + new if new else path.name)) for path, new in zip(paths, suffixes, strict=True)
    ]


def _mirror(sources: list[Source], root: Path, destination: Path, wanted: str) -> list[Job]:
    """A file that keeps its name has the first right to it. Others keep their old extension too: a.jpg.png."""
    folders: dict[Path, _Folder] = {}
    plain = [
        [] if one.skip else _renamed(one, destination / one.paths[0].parent.relative_to(root), wanted)
        for one in sources
    ]
    for folder in {pairs[0][1].parent for pairs in plain if pairs}:
        folders.setdefault(folder, _Folder())
        for inner in (folder, *folder.parents)[: len(folder.relative_to(destination).parts)]:
            folders.setdefault(inner.parent, _Folder()).folders.add(inner.name.casefold())

    targets: dict[Path, Path] = {}
    for pairs in plain:
        for path, target in pairs:
            stays = path.name == target.name and path.parent == pairs[0][0].parent
            if stays and (extension(path) not in DETACHED or folders[target.parent].is_free(target)):
                targets[path] = folders[target.parent].take(target)
    movers = [(path, target) for pairs in plain for path, target in pairs if path not in targets]
    wishes = Counter(str(target).casefold() for _, target in movers)
    for path, target in movers:
        names, suffix = folders[target.parent], target.name[len(stem(target)) :]
        if wishes[str(target).casefold()] > 1 or not names.is_free(target):
            target = next(filter(names.is_free, (target.with_name(n + suffix) for n in _alternatives(path.name))))
        targets[path] = names.take(target)

    jobs, alone = [], sum(map(bool, plain)) == 1
    for number, (source, pairs) in enumerate(zip(sources, plain, strict=True), 1):
        if not pairs:
            jobs.append(Job(number, source, ()))
            continue
        own = tuple(targets[path] for path, _ in pairs)
        names = folders[own[0].parent]
        base = names.take_base(own[0], source.paths[0])
        split_into = own[0].parent if alone else own[0].with_name(stem(own[0]) if names.has_alone(own[0]) else base)
        jobs.append(Job(number, source, own, base, split_into if _one_scan_a_file(own[0]) else None))
    return jobs


def _holds_scans(source: Source) -> bool:
    try:
        read_volumes(source.paths)
    except InputError as error:
        return not isinstance(error, NotBScans)
    return True


def _the_one_volume(sources: list[Source], root: Path) -> Source:
    """What goes into a one-file output. Beside one volume, lone pictures are strays, and are named as left out."""
    readable = [one for one in sources if not one.skip]
    volumes = [one for one in readable if len(one.paths) > 1 or not _one_scan_a_file(one.paths[0])] or readable
    for one in readable:
        if one.note == OTHER_SIZE and _holds_scans(one):
            raise InputError(f"{one.paths[0]}: its size differs from the other scans'; remove it, or give a folder")
    if len(volumes) > 1:
        why = next((f" ({one.paths[0].name} is {one.note})" for one in volumes if one.note), "")
        raise InputError(f"{root}: holds {len(readable)} volumes or scans{why}, so the output must be a folder")
    for one in sources:
        if one is not volumes[0]:
            log.warning("%s: left out, as it is no part of the volume", printable(one.paths[0]))
    return volumes[0]


def plan(source: Path, destination: Path, format: str | None) -> list[Job]:
    """A `destination` with a known extension is one file. Any other is a folder that mirrors `source`."""
    wanted = output_extension(format) if format else ""
    to_file = bool(extension(destination)) and not destination.is_dir()
    if destination.exists() and source.exists() and destination.samefile(source):
        raise InputError(f"{destination}: is the input itself; inputs are never overwritten")
    sources = discover(source, exclude=destination, trust_names=to_file, skipped_too=True)
    if not to_file:
        if destination.is_file() or (source.is_file() and destination.suffix and not destination.is_dir()):
            raise InputError(f"{destination}: give a folder, or a file name that ends in {' '.join(WRITABLE)}")
        return _mirror(sources, source if source.is_dir() else source.parent, destination, wanted)
    if output_extension(extension(destination)) != (wanted or extension(destination)):
        raise InputError(f"{destination}: its extension and --format {format} disagree")
    return [Job(1, _the_one_volume(sources, source), (destination,), stem(destination))]
