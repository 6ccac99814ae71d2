"""What is worth knowing about one processed series: how it was read and treated, its figures and its verdict."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.cohort.quality import measure
from oct_despeckle.cohort.sources import Source
from oct_despeckle.cohort.verdict import Facts, judged, reasons, worse
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import Volume
from oct_despeckle.inference.inferer import DespeckleResult
from oct_despeckle.intensity.scale import Scale, fit_scale


@dataclass(frozen=True)
class Processed:
    """A series on either side of the inferer, as (repeats, scans, rows, columns).

    Attributes:
        runs: what the inferer says of each repeat. One that is not ours says nothing.
    """

    volume: Volume
    before: Array
    after: Array
    runs: list[DespeckleResult]

    @cached_property
    def scales(self) -> list[Scale]:
        return [run.scale for run in self.runs] or [fit_scale(one, self.volume.scale or "log") for one in self.before]

    @cached_property
    def error(self) -> Floats | None:
        errors = [run.error for run in self.runs if run.error is not None]
        return None if not errors else errors[0][None] if len(errors) == 1 else np.stack(errors)


def describe(series: Processed, source: Source, *, judge: bool) -> Facts:
    """Plain values for the provenance record. They hold no paths."""
    volume = series.volume
    facts: dict[str, Any] = {**volume.summary(), "notes": [note for note in (source.note, *volume.notes) if note]}
    if series.runs:
        first = series.runs[0]
        facts |= {
            "t": max(run.t for run in series.runs),
            "linear": first.scale.linear,
            **first.scale.facts,
            **first.facts,
        }
    if not judge:
        return facts
    if series.before.shape != series.after.shape:
        return judged(facts, ["the result has another shape than the input, so the two could not be compared"])
    repeats = [facts | measure(*repeat) for repeat in zip(series.before, series.after, series.scales, strict=True)]
    facts = max(repeats, key=worse)
    return judged(facts, [*reasons(facts), *volume.doubts, *_against_the_flag(series)])


def _against_the_flag(series: Processed) -> list[str]:
    """The user's scale is followed, and doubted if the speckle clearly says otherwise."""
    used = series.scales[0]
    if series.runs and used.stated and not series.volume.scale:
        with suppress(InputError):  # which says that the speckle fits either
            guess = fit_scale(series.before[0])
            if guess.linear != used.linear and (guess.margin or 0) >= 1:
                return [f"--scale {used.facts['scale']} is followed, but its speckle is {guess.facts['scale']}"]
    return []
