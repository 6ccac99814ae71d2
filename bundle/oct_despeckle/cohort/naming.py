"""Where each source's output goes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from oct_despeckle.cohort.discovery import Source, discover
from oct_despeckle.cohort.records import RECORD_SUFFIX
from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import READ_ONLY, WRITABLE, extension, output_extension, stem
from oct_despeckle.files.volume import Volume

#: Formats that we do not write, or only when asked to, and what they become.
REPLACEMENTS = dict.fromkeys(READ_ONLY, ".nii.gz") | dict.fromkeys((".jpg", ".jpeg"), ".png")


def _one_scan_a_file(path: Path) -> bool:
    return WRITABLE.get(extension(path)) == "pictures"


@dataclass(frozen=True)
class Job:
    """A source and its `targets`: one file, or one for each of the source's.

    A volume bound for a one-scan format becomes numbered files in the folder `split_into`, where there is one.
    """

    number: int
    source: Source
    targets: tuple[Path, ...]
    split_into: Path | None = None

    @property
    def record(self) -> Path:
        return self.targets[0].with_name(self.targets[0].name + RECORD_SUFFIX)

    def outputs(self, volumes: list[Volume]) -> list[tuple[Path, ...]]:
        """The files for each series that the source turned out to hold."""
        if len(self.targets) > 1:
            return [self.targets]
        target, outputs = self.targets[0], []
        suffix = target.name[len(stem(target)) :]
        for number, volume in enumerate(volumes, 1):
            label = f"_{number}{volume.laterality and '_' + volume.laterality}" if len(volumes) > 1 else ""
            scans = volume.scans.shape[0] * volume.scans.shape[1]
            if scans > 1 and self.split_into:
                folder = self.split_into / label[1:]
                outputs.append(tuple(folder / f"{scan:04d}{suffix}" for scan in range(1, scans + 1)))
            else:
                outputs.append((target.with_name(stem(target) + label + suffix),))
        return outputs


def _targets(source: Source, root: Path, destination: Path, wanted: str, keep_extension: bool) -> tuple[Path, ...]:
    def renamed(path: Path) -> Path:
        suffix = wanted or REPLACEMENTS.get(extension(path))
        name = (path.name if keep_extension else stem(path)) + suffix if suffix else path.name
        return destination / path.parent.relative_to(root) / name

    first = renamed(source.paths[0])
    if len(source.paths) > 1 and wanted and not _one_scan_a_file(first):
        return (first,)
    return tuple(renamed(path) for path in source.paths)


def _mirror(sources: list[Source], root: Path, destination: Path, wanted: str) -> list[Job]:
    """Names that would clash after a change of format, such as a.jpg and a.png, keep their old extension too."""
    plain = [_targets(source, root, destination, wanted, False) for source in sources]
    claims = Counter(str(path).casefold() for targets in plain for path in targets)
    jobs = []
    for number, (source, targets) in enumerate(zip(sources, plain, strict=True), 1):
        if any(claims[str(path).casefold()] > 1 for path in targets):
            targets = _targets(source, root, destination, wanted, True)
        folder = destination if len(sources) == 1 else targets[0].with_name(stem(targets[0]))
        jobs.append(Job(number, source, targets, folder if _one_scan_a_file(targets[0]) else None))
    return jobs


def plan(source: Path, destination: Path, format: str | None) -> list[Job]:
    """A `destination` with a known extension is one file. Any other is a folder that mirrors `source`."""
    wanted = output_extension(format) if format else ""
    to_file = bool(extension(destination)) and not destination.is_dir()
    if destination.exists() and source.exists() and destination.samefile(source):
        raise InputError(f"{destination}: is the input itself; inputs are never overwritten")
    sources = discover(source, exclude=destination, trust_names=to_file)
    if not to_file:
        if destination.is_file() or (source.is_file() and destination.suffix and not destination.is_dir()):
            raise InputError(f"{destination}: give a folder, or a file name that ends in {' '.join(WRITABLE)}")
        return _mirror(sources, source if source.is_dir() else source.parent, destination, wanted)

    if output_extension(extension(destination)) != (wanted or extension(destination)):
        raise InputError(f"{destination}: its extension and --format {format} disagree")
    # Beside one series of scans, lone images are strays.
    series = [one for one in sources if len(one.paths) > 1 or WRITABLE.get(extension(one.paths[0])) != "pictures"]
    if len(series or sources) > 1:
        raise InputError(f"{source}: holds {len(sources)} volumes or scans, so the output must be a folder")
    return [Job(1, (series or sources)[0], (destination,))]
