"""Which volume of another tree belongs to which raw volume."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.cohort.sources import Source, natural_key
from oct_despeckle.errors import InputError, user_path
from oct_despeckle.files.registry import stem


def _key(source: Source, root: Path) -> tuple[str | int, ...]:
    """Its place in the tree, whatever its format, letter case or zero padding."""
    path = source.paths[0]
    return tuple(natural_key((path.parent / stem(path)).relative_to(root if root.is_dir() else root.parent).as_posix()))


def counterparts(sources: list[Source], root: Path, other: Path) -> list[Source | None]:
    """For each source under `root`, the one at the same place under `other`. Two lone volumes always match."""
    candidates = discover(other, outputs_too=True)
    if len(sources) == len(candidates) == 1:
        return [candidates[0]]
    places = defaultdict(list)
    for candidate in candidates:
        places[_key(candidate, other)].append(candidate)
    found = [places.get(_key(source, root), []) for source in sources]
    for matches in found:
        if len(matches) > 1:
            raise InputError(f"{matches[0].paths[0]} and {matches[1].paths[0].name} match the same raw volume")
    return [matches[0] if matches else None for matches in found]


def by_name(given: Sequence[str | Path] | str | Path) -> dict[str, Path]:
    """Models and other methods go by the names of their folders or files."""
    paths = [user_path(path) for path in ([given] if isinstance(given, str | Path) else given)]
    named = {stem(path.resolve()): path for path in paths}
    if len(named) < len(paths):
        raise InputError("models and other methods go by their folders' names, so those must differ")
    return named
