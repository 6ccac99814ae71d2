"""What a tree holds: which files are volumes, which belong together as one, and which are neither."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from oct_despeckle.cohort.grouping import dicom_sources, picture_sources
from oct_despeckle.cohort.records import RECORD_SUFFIX, read_claim
from oct_despeckle.cohort.sources import Source, natural_key
from oct_despeckle.errors import InputError, one_line
from oct_despeckle.files.registry import data_files, extension, format_of

log = logging.getLogger(__name__)

#: Notes, tables and the system's own files hold no pixels, so they are no inputs. Any other file is accounted for.
PAPERWORK = {
    *(".txt", ".md", ".log", ".html", ".csv", ".tsv", ".xls", ".xlsx"),
    *(".json", ".yaml", ".yml", ".xml", ".ini", ".db"),
}


def _walk(root: Path, exclude: Path | None) -> Iterator[Path | Source]:
    """Each file, and a source for each folder that is not entered. Links go last, so a folder keeps its own name."""
    seen, tops, failures = set[Path](), deque([root]), list[OSError]()
    while tops:
        for folder, folders, names in os.walk(tops.popleft(), onerror=failures.append):
            here, real = Path(folder), Path(folder).resolve()
            if real in seen or (here != root and root.resolve().is_relative_to(real)):
                yield Source((here,), skip="a link to a folder that is listed under its own name")
                folders.clear()
            elif exclude and real.is_relative_to(exclude):
                folders.clear()
            else:
                seen.add(real)
                folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
                tops.extend(here / name for name in folders if (here / name).is_symlink())
                yield from (here / name for name in sorted(names))
    yield from (Source((Path(error.filename),), f"{error.filename}: {one_line(error)}") for error in failures)


def _earlier_outputs(files: list[Path]) -> tuple[set[Path], set[Path]]:
    """What the records among `files` call outputs, and which of those are standard errors."""
    claims = (read_claim(path) for path in files if path.name.endswith(RECORD_SUFFIX))
    outputs, errors = set[Path](), set[Path]()
    for claim in filter(None, claims):
        outputs.update(claim.files)
        errors.update(claim.uncertainty_files)
    return outputs, errors


def _sources(files: list[Path], trust_names: bool) -> Iterator[Source]:
    companions = {file for path in files if path.is_file() for file in _companions(path)}
    pictures, dicom = defaultdict(list), []
    for path in (path for path in files if path not in companions):
        if path.exists() and not path.is_file():
            yield Source((path,), skip="not a regular file")
            continue
        try:
            kind = format_of(path) if path.exists() or extension(path) else ""
        except OSError as error:
            yield Source((path,), f"{path}: {one_line(error)}")
            continue
        if kind in ("pictures", "tiff"):
            pictures[path.parent].append(path)
        elif kind == "dicom":
            dicom.append(path)
        elif kind:
            yield Source((path,))
        elif not path.exists():
            yield Source((path,), f"{path}: a link to something that is missing")
        elif path.suffix.lower() not in PAPERWORK:
            yield Source((path,), skip="not a kind of file that oct-despeckle reads")
    for paths in pictures.values():
        yield from picture_sources(paths, trust_names)
    yield from dicom_sources(dicom)


def _companions(path: Path) -> list[Path]:
    """The files that hold a header's pixels. If the header cannot be read, reading it as a source says so."""
    try:
        return data_files(path)[1:]
    except (OSError, InputError):
        return []


def _place(source: Source) -> tuple[object, ...]:
    path = source.paths[0]
    return [(natural_key(part), part) for part in path.parent.parts], natural_key(path.name), path.name


def discover(
    root: Path,
    *,
    exclude: Path | None = None,
    trust_names: bool = False,
    outputs_too: bool = False,
    skipped_too: bool = False,
) -> list[Source]:
    """The sources in a file or tree, in a fixed order. Hidden files and the folder `exclude` are left out.

    Args:
        trust_names: numbered scans of one size are a volume, however little they resemble each other.
        outputs_too: include earlier results. They are anyway, if there is nothing else.
        skipped_too: include what is known to hold no scans, such as a video, so that it can be accounted for.
    """
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    if not root.is_dir():
        return [Source((root,))]
    excluded = exclude.resolve() if exclude and not root.resolve().is_relative_to(exclude.resolve()) else None
    entries = list(_walk(root, excluded))
    files = [entry for entry in entries if isinstance(entry, Path)]
    outputs, errors = _earlier_outputs(files)
    files = [path for path in files if not path.name.startswith(".") and path not in errors]
    fresh = files if outputs_too else [path for path in files if path not in outputs]
    sources = list(_sources(fresh, trust_names))
    if len(fresh) < len(files):
        if all(source.skip for source in sources):
            sources = list(_sources(files, trust_names))
        else:
            log.info("Left out %d files that are earlier results", len(files) - len(fresh))
    sources += (entry for entry in entries if isinstance(entry, Source))
    if all(source.skip for source in sources):
        others = f" ({sources[0].paths[0].name} is {sources[0].skip})" if sources else ""
        raise InputError(f"{root}: no scans in this folder{others}")
    return sorted((source for source in sources if skipped_too or not source.skip), key=_place)
