"""The provenance record beside an output. It holds hashes and settings, and no path beyond the output's own name."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import write_text
from oct_despeckle.files.reading import blaming
from oct_despeckle.files.volume import MOST_VOXELS

RECORD_SUFFIX = ".provenance.json"
Record = dict[str, Any]


def hash_files(paths: Iterable[Path]) -> str:
    """The SHA-256 of one file, or of the files' contents one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with blaming(path), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > 8 * MOST_VOXELS:
                raise InputError(f"too large: over the limit of {MOST_VOXELS:,} voxels")
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def read_record(path: Path) -> tuple[Record, list[Path]]:
    """The record and the files that it claims. A missing or damaged one claims nothing."""
    try:
        record = json.loads(path.read_bytes())
        return record, [path.parent / name for name in record["outputs"]]
    except (OSError, ValueError, KeyError, TypeError):
        return {}, []


def write_record(path: Path, record: Record) -> None:
    with blaming(path):
        write_text(path, json.dumps(record, indent=2) + "\n")
