"""One input of a run."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Source:
    """One file, or the one-scan files of a volume in order.

    Attributes:
        problem: why it cannot be read, with the file's name, if that is known before reading it.
        skip: what it is instead of B-scans, if that is known before reading it.
        note: why it stands alone, though its name makes it one of a series.
    """

    paths: tuple[Path, ...]
    problem: str = ""
    skip: str = ""
    note: str = ""


def natural_key(name: str) -> list[str | int]:
    """Sorts 2 before 10, whatever the letter case."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]
