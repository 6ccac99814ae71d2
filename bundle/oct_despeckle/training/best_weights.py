"""Which weights a run leaves in the model folder."""

import logging
import math
from copy import deepcopy
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch import nn

from oct_despeckle.diffusion.model import load_model, save_model
from oct_despeckle.distributed import world

log = logging.getLogger(__name__)

type Scores = dict[str, float]
#: A smaller gain, in dB, is not worth a model of one's own.
LEAST_GAIN_DB = 0.005
#: What adapted weights may lose of each score: about what it varies by from one validation to the next.
TOLERANCES = {"lesions_kept": 0.02, "fibres_kept": 0.03, "known_truth_psnr": 0.1}
#: They may add this many specks to a million pixels, which is one to four ordinary scans.
MOST_NEW_SPECKS = 1.0
#: Two standard errors should cover this share of the pixels.
COVERAGE = (0.90, 0.98)


def _miscoverage(scores: Scores) -> float:
    return max(COVERAGE[0] - scores["coverage"], scores["coverage"] - COVERAGE[1], 0)


def harms(scores: Scores, initial: Scores) -> list[str]:
    """The names of the scores that are worse than a gain in PSNR could excuse."""
    worse = [name for name, tolerance in TOLERANCES.items() if not scores[name] >= initial[name] - tolerance]
    if not scores["specks"] <= initial["specks"] + MOST_NEW_SPECKS:
        worse.append("specks")
    if "coverage" in initial and not _miscoverage(scores) <= _miscoverage(initial):
        worse.append("coverage")
    return worse


class BestWeights:
    """Writes the model folder when training ends, with a record of how it was made.

    With a `validator`, the weights that it scored best without `harms` are kept, the initial ones included, so adapting
    cannot leave the user worse off. Without one, the last weights are kept. It must come before `Resume` among the
    handlers, to score the initial weights, and to write the model before the checkpoint is deleted.
    """

    def __init__(
        self,
        *,
        network: nn.Module,
        folder: str | Path,
        settings: dict[str, Any],
        validator: Evaluator | None,
        parent: str | Path | None,
        history: dict[str, Any],
    ) -> None:
        self.network, self.folder, self.settings, self.validator = network, Path(folder), settings, validator
        self.history = {"parent_sha256": None if parent is None else load_model(parent).sha256, **history}
        self.kept: dict[str, Any] = {}
        self.last_harms: list[str] = []

    def attach(self, engine: Engine) -> None:
        if self.validator:
            self.validator.add_event_handler(Events.COMPLETED, self._consider)
            engine.add_event_handler(Events.STARTED, self._score_initial)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def _score_initial(self) -> None:
        if self.validator:
            self.validator.run()

    def _consider(self, validator: Evaluator) -> None:
        scores = {name: float(value) for name, value in validator.state.metrics.items()}
        initial = self.kept.get("initial") or {name: value for name, value in scores.items() if math.isfinite(value)}
        self.last_harms = harms(scores, initial)
        if not self.kept or (
            scores["psnr"] > max(self.kept["best"]["psnr"], initial["psnr"] + LEAST_GAIN_DB) and not self.last_harms
        ):
            best = {name: scores[name] for name in initial}
            self.kept = {"initial": initial, "best": best, "weights": deepcopy(self.network.state_dict())}

    def _write(self, engine: Engine) -> None:
        history = {**self.history, "steps": engine.state.iteration}
        if self.validator:
            self.validator.run(engine.state.epoch)
            figures = {"initial": self.kept["initial"], "final": self.kept["best"]}
            history["validation"] = {when: {k: round(v, 4) for k, v in of.items()} for when, of in figures.items()}
            if self.last_harms:
                log.info("The last weights were refused for their %s", ", ".join(self.last_harms))
        if world()[0] == 0:
            weights = self.kept.get("weights") or self.network.state_dict()
            save_model(self.folder, weights, {**self.settings, "training": history})
            log.info("Saved the model after %d steps in %s", engine.state.iteration, self.folder)

    def state_dict(self) -> dict[str, Any]:
        return self.kept

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The best weights so far are scored again, since the checkpoint's scores may be of another validation."""
        if self.validator and state:
            current = deepcopy(self.network.state_dict())
            self.network.load_state_dict(state["weights"])
            self.validator.run()
            self.network.load_state_dict(current)
