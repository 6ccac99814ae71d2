"""Handlers that watch each training step."""

import math

from ignite.engine import Engine, Events
from monai.engines import IterationEvents, SupervisedTrainer
from threadpoolctl import threadpool_limits
from torch.nn.utils import clip_grad_norm_
from tqdm import tqdm

from oct_despeckle.distributed import agree, world
from oct_despeckle.errors import InputError
from oct_despeckle.training.budget import Budget


class GuardStep:
    """Stops on a loss that is not finite, before it reaches the weights, and clips the gradient if asked to."""

    def __init__(self, *, max_norm: float | None) -> None:
        self.max_norm = max_norm

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        if agree(float(not math.isfinite(engine.state.output["loss"].item()))):
            raise InputError(f"the loss is not finite at step {engine.state.iteration}; try a lower learning_rate")
        if self.max_norm:
            clip_grad_norm_(engine.network.parameters(), self.max_norm)


def one_blas_thread(_worker: int = 0) -> threadpool_limits:
    """The simulator's matrices are small. More threads only spin, against torch's, and slow a busy machine tenfold."""
    return threadpool_limits(1, user_api="blas")


class LimitThreads:
    """Holds NumPy's BLAS to one thread while the trainer runs."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._limit)
        engine.add_event_handler(Events.COMPLETED, lambda: self.limits.restore_original_limits())

    def _limit(self) -> None:
        self.limits = one_blas_thread()


class ShowProgress:
    """One bar for the whole run, with the time left."""

    def __init__(self, *, budget: Budget) -> None:
        self.budget = budget

    def attach(self, engine: Engine) -> None:
        if world()[0] == 0:
            engine.add_event_handler(Events.STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._update)
            engine.add_event_handler(Events.COMPLETED, lambda: self.bar.close())

    def _open(self) -> None:
        layout = "Training: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
        self.bar = tqdm(total=1.0, initial=self.budget.progress, bar_format=layout, disable=None, smoothing=0.02)

    def _update(self, engine: SupervisedTrainer) -> None:
        by_epochs = engine.state.iteration / (engine.state.max_epochs * engine.state.epoch_length)
        self.bar.set_postfix_str(f"step {engine.state.iteration}", refresh=False)
        self.bar.update(min(max(self.budget.progress, by_epochs), 1) - self.bar.n)
