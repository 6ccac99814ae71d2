"""Which outputs are finished, and the provenance record beside each that says so.

A record is written before its outputs, to claim their names, and again after them, with their hashes. So a run that
is killed at any point leaves nothing that could pass for finished work, nor for somebody else's file.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oct_despeckle import __version__
from oct_despeckle.cohort.naming import Job, plan
from oct_despeckle.cohort.records import Record, hash_files, read_record, write_record
from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import DETACHED, data_files, extension
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume


def _with_data_files(paths: Iterable[Path]) -> list[Path]:
    return [
        file for path in paths for file in ([path, path.with_suffix(".raw")] if extension(path) in DETACHED else [path])
    ]


def _identity(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


class Ledger:
    """The jobs that take `source` to `destination` with these `settings`, and their state on disk."""

    def __init__(
        self,
        *,
        source: str | Path | None,
        destination: str | Path | None,
        settings: dict[str, Any],
        model_sha256: str | None = None,
        format: str | None = None,
        overwrite: bool = False,
    ) -> None:
        self.source, self.destination = (Path(str(path)).expanduser() for path in (source, destination))
        self.overwrite = overwrite is True
        self.run = {"version": __version__, "model_sha256": model_sha256, "settings": json.loads(json.dumps(settings))}
        # The zoo's checks build the workflow without any data.
        self.jobs = [] if source is None or destination is None else plan(self.source, self.destination, format)

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        paths = (path for job in self.jobs for path in job.source.paths if path.is_file())
        return {_identity(file) for path in paths for file in data_files(path)}

    def hash_input(self, job: Job) -> str:
        return hash_files(file for path in job.source.paths for file in data_files(path))

    def derivation(self, input_sha256: str) -> str:
        """Names what this run makes of an input."""
        return hashlib.sha256(json.dumps({**self.run, "input_sha256": input_sha256}).encode()).hexdigest()

    def finished(self, job: Job) -> Record | None:
        """The record, if this very input was processed with these settings and its outputs are whole."""
        record, files = read_record(job.record)
        same_run = all(record.get(key) == value for key, value in self.run.items())
        if not (same_run and "output_sha256" in record and all(file.is_file() for file in files)):
            return None
        if len(job.targets) > 1 and list(job.targets) != files:
            return None
        intact = (record["input_sha256"], record["output_sha256"]) == (self.hash_input(job), hash_files(files))
        return record if intact else None

    def check_free(self, job: Job, outputs: Iterable[Path]) -> None:
        """An output may replace only an earlier output of ours, or with `overwrite` any file that is no input."""
        ours = set(read_record(job.record)[1])
        for path in _with_data_files(outputs):
            among_inputs = path not in ours and path.resolve().is_relative_to(self.source.resolve())
            if path.exists() and (among_inputs or _identity(path) in self._inputs):
                raise InputError(f"{path}: is an input, and inputs are never overwritten")
            if path.is_dir() or (path.exists() and path not in ours and not self.overwrite):
                raise InputError(f"{path}: already exists and is no earlier output; move it, or pass --overwrite")

    def commit(self, job: Job, input_sha256: str, volumes: list[Volume], series: list[Record]) -> Record:
        """Write the volumes and their record. `series` has what is worth knowing about each."""
        outputs = job.outputs(volumes)
        files = _with_data_files(path for paths in outputs for path in paths)
        self.check_free(job, (path for paths in outputs for path in paths))
        record = {**self.run, "input_sha256": input_sha256}
        earlier, claimed = read_record(job.record)
        # A record may have come from elsewhere, so only files that it proves to be its own are cleared away.
        stale = set(claimed) - set(files)
        if stale and not (all(map(Path.is_file, claimed)) and earlier.get("output_sha256") == hash_files(claimed)):
            stale = set()

        record["outputs"] = [file.relative_to(job.record.parent).as_posix() for file in files]
        write_record(job.record, record)
        for number, (paths, volume) in enumerate(zip(outputs, volumes, strict=True)):
            try:
                write_volume(paths, replace(volume, derivation=f"{self.derivation(input_sha256)} {number}"))
            except InputError:
                if number == 0:  # nothing has changed, so the claim is withdrawn
                    job.record.unlink()
                    if earlier:
                        write_record(job.record, earlier)
                raise
        for file in stale:
            if file.resolve().is_relative_to(job.record.parent.resolve()) and _identity(file) not in self._inputs:
                file.unlink()
        record |= {"output_sha256": hash_files(files), "series": series}
        write_record(job.record, record)
        return record
