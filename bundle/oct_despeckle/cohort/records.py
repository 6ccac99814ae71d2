"""The provenance record beside an output. It holds hashes and settings, and no path beyond the outputs' own names."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from oct_despeckle.errors import InputError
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


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def path_marks(paths: Iterable[Path], salt: str) -> list[str]:
    """Short hashes by which a later run can tell the same paths. The paths cannot be read from them."""
    return [hashlib.sha256(salt.encode() + os.fsencode(path.resolve())).hexdigest()[:16] for path in paths]


def record_text(record: Record) -> str:
    return json.dumps(record, indent=2) + "\n"


@dataclass(frozen=True)
class Claim:
    """A record on disk, as the proof that some files are our outputs.

    Attributes:
        files: each output, with its SHA-256. A record of 0.2.0 has one hash for all, so these are "" until `proven`.
    """

    path: Path
    record: Record
    files: dict[Path, str]

    @property
    def uncertainty_files(self) -> list[Path]:
        return [self.path.parent / name for name in self.record.get("uncertainty_outputs", ())]

    def proven(self) -> "Claim":
        """With a hash for each file, if this is a record of 0.2.0 and its outputs are all unchanged."""
        if "file_sha256" in self.record or not all(map(Path.is_file, self.files)):
            return self
        if hash_files(self.files) != self.record.get("output_sha256"):
            return self
        files = {file: hash_files([file]) for file in self.files}
        return Claim(self.path, {**self.record, "file_sha256": list(files.values())}, files)

    def holds(self, file: Path) -> bool:
        """Whether the file is as this record says that it was written."""
        return bool(self.files.get(file)) and file.is_file() and hash_files([file]) == self.files[file]


def read_claim(path: Path) -> Claim | None:
    """A missing or damaged record claims nothing, nor does one that points outside its folder."""
    try:
        record = json.loads(path.read_bytes())
        names = [PurePath(name) for name in (*record["outputs"], *record.get("uncertainty_outputs", ()))]
        if any(name.anchor or ".." in name.parts for name in names) or not isinstance(record["input_sha256"], str):
            return None
        hashes = record.get("file_sha256") or [""] * len(record["outputs"])
        return Claim(path, record, dict(zip((path.parent / name for name in record["outputs"]), hashes, strict=True)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
