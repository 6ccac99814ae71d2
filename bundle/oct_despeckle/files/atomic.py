"""Writes that either finish or leave nothing behind."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a hidden folder. What is written there moves beside `path` on success.

    The hidden folder's name is fixed, so a later run clears what a killed one left.
    """
    stage = path.with_name(f".{path.name[-200:]}.partial")
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    try:
        yield stage / path.name
        # A header goes last, after any data file that it names.
        for written in sorted(stage.iterdir(), key=lambda entry: entry.name == path.name):
            _move(written, path.with_name(written.name))
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    """A folder merges into one that exists, so that nothing else in it is lost."""
    if source.is_dir() and target.is_dir():
        for entry in source.iterdir():
            _move(entry, target / entry.name)
    else:
        os.replace(source, target)


def write_text(path: Path, text: str) -> None:
    with staged(path) as stage:
        stage.write_text(text, encoding="utf-8", errors="backslashreplace")
