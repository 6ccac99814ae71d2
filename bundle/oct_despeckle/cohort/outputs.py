"""Which outputs are finished, which files may be replaced, and how new ones are published.

Without `overwrite`, a file is replaced only if a record proves it to be our output, unchanged, and made from the same
input, by content or by path. New files are written aside and hashed. Their record then appears under a hidden name, the
files move into place, and last the record gets its own name. So wherever a run is killed, some record proves each file
that we wrote, and nothing half-written can pass for finished work.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oct_despeckle.cohort.naming import Job, holds_spacing, plan
from oct_despeckle.cohort.records import (
    RECORD_SUFFIX,
    Claim,
    Record,
    hash_files,
    hash_json,
    path_marks,
    read_claim,
    record_text,
)
from oct_despeckle.errors import InputError, one_line, user_path
from oct_despeckle.files.atomic import clear_workspace, locked, workspace
from oct_despeckle.files.registry import data_files
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume

#: Held in a folder from the last check of its files until the new ones are in place.
PUBLISHING_LOCK = ".oct-despeckle-publishing.lock"


@dataclass(frozen=True)
class Result:
    """One series, ready to be written, with its standard error if that was asked for."""

    volume: Volume
    uncertainty: Volume | None = None


def _identity(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def _hidden_name(folder: Path, record: Record) -> Path:
    return folder / f".{hash_json(record)[:16]}{RECORD_SUFFIX}"


class OutputStore:
    """The jobs that take `source` to `destination`, and their state on disk.

    Attributes:
        recipe: all that decides a result but its input. The run sets it, and it heads each record.
    """

    def __init__(
        self,
        *,
        source: str | Path | None,
        destination: str | Path | None,
        format: str | None,
        overwrite: bool,
        uncertainty: bool,
    ) -> None:
        self.source, self.destination = user_path(source), user_path(destination)
        self.overwrite, self.uncertainty = overwrite is True, uncertainty is True
        # The zoo's checks build the workflow without any data.
        self.jobs = [] if source is None or destination is None else plan(self.source, self.destination, format)
        self.recipe: dict[str, Any] = {}
        self._input_hashes: dict[int, str] = {}
        self._claimants: dict[Path, dict[Path, list[Path]]] = {}
        self._written: set[tuple[int, int]] = set()

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        files = set()
        for path in (path for job in self.jobs for path in job.source.paths):
            with suppress(OSError, InputError):
                files.add(_identity(path))
                files.update(map(_identity, data_files(path)))
        return files

    def input_hash(self, job: Job) -> str:
        if job.number not in self._input_hashes:
            self._input_hashes[job.number] = hash_files(file for path in job.source.paths for file in data_files(path))
        return self._input_hashes[job.number]

    def derivation(self, job: Job) -> str:
        """Names what this run makes of a job's input."""
        return hash_json([self.recipe, self.input_hash(job)])

    def _heading(self, job: Job) -> Record:
        names = hash_json([job.base, [target.name for target in job.targets]])[:16]
        return {**self.recipe, "names_mark": names}

    def finished(self, job: Job) -> Record | None:
        """The record, if this very input was processed in this very way and its outputs are whole."""
        claim = read_claim(job.record)
        if not claim or any(claim.record.get(key) != value for key, value in self._heading(job).items()):
            return None
        if self.uncertainty and not claim.uncertainty_files:
            return None
        clear_workspace(job.record)
        intact = claim.record["input_sha256"] == self.input_hash(job) and all(map(claim.holds, claim.files))
        return claim.record if intact and "series" in claim.record else None

    def _claims(self, job: Job, files: Iterable[Path]) -> list[Claim]:
        """The job's own record, and any other that names one of `files`. Most runs need only the first."""
        own = read_claim(job.record)
        claims = [own.proven()] if own else []
        unexplained = [file for file in files if not (claims and claims[0].holds(file))]
        if unexplained:
            index = self._index(job.record.parent)
            others = {path for file in unexplained for path in index.get(file, ())} - {job.record}
            claims += [claim.proven() for claim in map(read_claim, sorted(others)) if claim]
        return claims

    def _index(self, folder: Path) -> dict[Path, list[Path]]:
        """For each output in a folder, the records that name it. They are read once a run."""
        if folder not in self._claimants:
            index = defaultdict(list)
            for claim in filter(None, map(read_claim, folder.glob(f"*{RECORD_SUFFIX}"))):
                for file in claim.files:
                    index[file].append(claim.path)
            self._claimants[folder] = index
        return self._claimants[folder]

    def _same_input(self, job: Job, claim: Claim) -> bool:
        """One file given by name is not the whole volume that it was part of."""
        content = claim.record["input_sha256"]
        before, now = set(claim.record.get("input_marks", ())), set(path_marks(job.source.paths, content))
        return content == self.input_hash(job) or (bool(before & now) and (before <= now or self.source.is_dir()))

    def check_free(self, job: Job, files: Iterable[Path]) -> list[Claim]:
        """Raises unless each file may be written, and returns the records of those that would be replaced."""
        existing = [file for file in files if os.path.lexists(file)]
        claims = self._claims(job, existing)
        ours = [claim for claim in claims if self._same_input(job, claim)]
        for file in existing:
            listed = any(file in claim.files for claim in claims)
            among_inputs = not listed and file.resolve().is_relative_to(self.source.resolve())
            if among_inputs or (file.exists() and _identity(file) in self._inputs):
                raise InputError(f"{file}: is an input, and inputs are never overwritten")
            if file.is_dir():
                raise InputError(f"{file}: already exists, and is a folder")
            if file.exists() and _identity(file) in self._written:  # on a disk that ignores letter case
                raise InputError(f"{file}: already exists, as the result of another input in this run")
            if self.overwrite or any(claim.holds(file) for claim in ours):
                continue
            if any(claim.holds(file) for claim in claims):
                cause = "is the result of another input"
            else:
                cause = "has changed since it was written" if listed else "is no earlier output"
            raise InputError(f"{file}: already exists and {cause}; move it, or pass --overwrite")
        return claims

    def planned_files(self, job: Job, volumes: Sequence[Volume]) -> list[Path]:
        places = [(volume, series, len(volumes)) for series, volume in enumerate(volumes)]
        errors = [job.uncertainty_output(*place) for place in places if self.uncertainty]
        return [*(file for place in places for file in job.outputs(*place)), *errors]

    def commit(self, job: Job, results: Sequence[Result], facts: Record) -> Record:
        """Write the results and their record. `facts` go into it, with those of each result under "series"."""
        folder, derivation = job.record.parent, self.derivation(job)
        try:
            with workspace(job.record) as stage:
                moves, errors, described = dict[Path, Path](), list[Path](), []
                for number, (result, series) in enumerate(zip(results, facts["series"], strict=True)):
                    place = (result.volume, number, len(results))
                    paths, volume = job.outputs(*place), replace(result.volume, derivation=f"{derivation} {number}")
                    moves |= _write_aside(stage / f"result-{number}", paths, volume)
                    described.append(self._with_output(series, paths[0].relative_to(folder)))
                    if result.uncertainty:
                        paths = (job.uncertainty_output(*place),)
                        errors += (written := _write_aside(stage / f"error-{number}", paths, result.uncertainty))
                        moves |= written
                record = self._record(job, moves, errors) | facts | {"series": described}
                (stage / "record").write_text(record_text(record), encoding="utf-8")
                with locked(folder / PUBLISHING_LOCK):
                    self._publish(job, moves, stage / "record", _hidden_name(folder, record))
        except OSError as error:
            raise InputError(f"{job.targets[0]}: {one_line(error)}") from error
        return record

    def _with_output(self, series: Record, output: Path) -> Record:
        notes = series["notes"]
        if self.recipe["settings"].get("spacing") and not holds_spacing(output):
            notes = [*notes, f"--spacing does nothing: {output.suffix} holds none, unlike .nii or .tif"]
        return {**series, "notes": notes, "output": output.as_posix()}

    def _record(self, job: Job, moves: dict[Path, Path], errors: list[Path]) -> Record:
        content, hashes = self.input_hash(job), [hash_files([file]) for file in moves.values()]
        return {
            **self._heading(job),
            "input_sha256": content,
            "input_marks": path_marks(job.source.paths, content),
            "outputs": [file.relative_to(job.record.parent).as_posix() for file in moves],
            "uncertainty_outputs": [file.name for file in errors],
            "output_sha256": hashes[0] if len(hashes) == 1 else hash_files(moves.values()),
            "file_sha256": hashes,
        }

    def _publish(self, job: Job, moves: dict[Path, Path], record: Path, pending: Path) -> None:
        claims = self.check_free(job, moves)
        for claim in claims:
            if "input_marks" not in claim.record:  # one hash for all its files would not outlast the first move
                record.with_name("earlier").write_text(record_text(claim.record), encoding="utf-8")
                os.replace(record.with_name("earlier"), claim.path)
        os.replace(record, pending)
        for file, written in moves.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            os.replace(written, file)
            self._written.add(_identity(file))
        for claim in claims:
            if claim.path != pending:
                self._retire(job, claim, set(moves))
        os.replace(pending, job.record)

    def _retire(self, job: Job, claim: Claim, replaced: set[Path]) -> None:
        """Clear away what an earlier result of the same input has left over, such as the last scan of a longer volume.

        A record lasts as long as any file that it proves, under a hidden name if the job needs its own.
        """
        left = [file for file in claim.files if file not in replaced]
        was_a_volume = len(job.source.paths) == 1 < len(claim.record.get("input_marks", ()))
        if left and not was_a_volume and self._same_input(job, claim):
            for file in left:
                is_anothers = self._owners.get(file, job) is not job
                if not is_anothers and claim.holds(file) and _identity(file) not in self._inputs:
                    file.unlink()
        if not any(map(claim.holds, reversed(left))):
            claim.path.unlink(missing_ok=True)
        elif claim.path == job.record:
            os.replace(claim.path, aside := _hidden_name(claim.path.parent, claim.record))
            for file in left:
                self._index(aside.parent)[file].append(aside)

    @cached_property
    def _owners(self) -> dict[Path, Job]:
        return {target: job for job in self.jobs for target in job.targets}


def _write_aside(stage: Path, paths: Sequence[Path], volume: Volume) -> dict[Path, Path]:
    """Writes into `stage`, and returns where each file belongs and where it is. Data files precede their headers."""
    try:
        write_volume([stage / path.name for path in paths], volume)
    except InputError as error:
        raise InputError(str(error).replace(str(stage), str(paths[0].parent))) from error
    names = [path.name for path in paths]
    return {paths[0].with_name(name): stage / name for name in (*sorted(set(os.listdir(stage)) - set(names)), *names)}
