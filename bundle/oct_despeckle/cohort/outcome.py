"""How one case ended."""

from dataclasses import dataclass, field
from typing import Any

from oct_despeckle.cohort.naming import Job
from oct_despeckle.errors import InputError, one_line, root_cause
from oct_despeckle.files.volume import NotBScans


@dataclass(frozen=True, slots=True)
class Outcome:
    """`status` is "done", "skipped" or "failed".

    Attributes:
        cause: why it was not done, with the file's name.
        series: what the provenance record says about each.
        derivation: names its pictures for the report.
    """

    number: int
    status: str
    cause: str = ""
    series: list[dict[str, Any]] = field(default_factory=list)
    derivation: str = ""
    resumed: bool = False

    @classmethod
    def of_error(cls, job: Job, error: Exception, *, unnamed: bool = False) -> "Outcome":
        """Our own errors name their file, unless they are `unnamed`, from code that sees only arrays."""
        cause = root_cause(error)
        named = isinstance(cause, InputError) and not unnamed
        text = one_line(cause) if named else f"{job.source.paths[0]}: {one_line(cause)}"
        return cls(job.number, "skipped" if isinstance(cause, NotBScans) else "failed", text)
