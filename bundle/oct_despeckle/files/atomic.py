"""Writes that either finish or leave nothing behind, and locks that keep two processes apart."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def locked(lock_file: Path, *, wait: bool = True) -> Iterator[None]:
    """Holds a lock that the system frees if the process dies. Unless asked to `wait`, raises `filelock.Timeout`."""
    with FileLock(lock_file, blocking=wait):
        try:
            yield
        finally:
            # While it is still held: filelock sees that a file was removed, and starts again. Windows refuses.
            with suppress(OSError):
                lock_file.unlink()


def _workspace_of(path: Path) -> Path:
    return path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial")


@contextmanager
def workspace(path: Path) -> Iterator[Path]:
    """An empty hidden folder beside `path`, which no other process uses meanwhile.

    Its name depends on `path` alone, so a later run clears what a killed one left.
    """
    folder = _workspace_of(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_workspace(path: Path) -> None:
    """A run that is killed just after publishing `path` leaves its workspace, which no later one has cause to open."""
    if _workspace_of(path).exists():
        with workspace(path):
            pass


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a hidden folder. What is written there moves beside `path` on success."""
    with workspace(path) as folder:
        yield folder / path.name
        # A header goes last, after any data file that it names.
        for written in sorted(folder.iterdir(), key=lambda entry: entry.name == path.name):
            _move(written, path.with_name(written.name))


def _move(source: Path, target: Path) -> None:
    """A folder merges into one that exists, so that nothing else in it is lost."""
    if source.is_dir() and target.is_dir():
        for entry in source.iterdir():
            _move(entry, target / entry.name)
    else:
        os.replace(source, target)


def write_text(path: Path, text: str) -> None:
    with staged(path) as stage:
        stage.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
