"""How long training runs, and the learning rate along the way."""

import time
from typing import Any

from ignite.engine import Engine, Events
from torch.optim import Optimizer

from oct_despeckle.distributed import agree
from oct_despeckle.errors import InputError


class Budget:
    """Stops the trainer after so many steps or minutes, whichever is first. The clock runs from `start`."""

    def __init__(self, *, steps: int | None = None, minutes: float | None = None) -> None:
        for name, value in (("steps", steps), ("minutes", minutes)):
            if value is not None and not (isinstance(value, int | float) and 0 < value < float("inf")):
                raise InputError(f"{name} must be a number above 0, not {value!r}")
        self.steps, self.minutes = steps, minutes
        self.preparation, self.progress, self.resumed_at = 0.0, 0.0, 0.0
        self.start()

    def start(self) -> None:
        self.started = time.monotonic()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._begin)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)

    def _begin(self) -> None:
        self.preparation = time.monotonic() - self.started
        self.resumed_at = self.progress

    def _advance(self, engine: Engine) -> None:
        shares = [engine.state.iteration / self.steps] if self.steps else [0.0]
        if self.minutes:
            # Preparing the data counts against the time, but never takes more than half of it.
            seconds = max(60 * self.minutes - self.preparation, 30 * self.minutes)
            shares.append(agree(self.resumed_at + (time.monotonic() - self.started - self.preparation) / seconds))
        self.progress = min(max(shares), 1.0)
        if self.progress == 1:
            engine.terminate()

    def state_dict(self) -> dict[str, Any]:
        return {"progress": self.progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress = state["progress"]


class WarmHoldDecay:
    """The learning rate rises over the first steps, holds, and falls to zero over the last `decay` of the budget."""

    def __init__(self, *, optimizer: Optimizer, budget: Budget, rate: float, warmup: int, decay: float) -> None:
        self.optimizer, self.budget, self.rate, self.warmup, self.decay = optimizer, budget, rate, warmup, decay

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self._set)

    def _set(self, engine: Engine) -> None:
        share = min(engine.state.iteration / self.warmup, 1, (1 - self.budget.progress) / self.decay)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * share


class Halving:
    """The paper's schedule: the learning rate halves after every so many `epochs`."""

    def __init__(self, *, optimizer: Optimizer, rate: float, epochs: int) -> None:
        self.optimizer, self.rate, self.epochs = optimizer, rate, epochs

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._set)

    def _set(self, engine: Engine) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate / 2 ** ((engine.state.epoch - 1) // self.epochs)
