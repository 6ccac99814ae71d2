"""Pictures for TensorBoard."""

import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter


class ShowPatches:
    """After each validation, its first patches in three rows: before, after, and the target."""

    def __init__(self, *, writer: SummaryWriter) -> None:
        self.writer = writer

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED(lambda _, step: step == 1), self)

    def __call__(self, engine: Engine) -> None:
        output = engine.state.output
        assert isinstance(output, dict)
        rows = [torch.cat(list(output[key][:, 0].float()), dim=1) for key in ("image", "pred", "label")]
        picture = (torch.cat(rows).clamp(-1, 1) + 1) / 2
        self.writer.add_image("before, after, target", picture, engine.state.epoch, dataformats="HW")
        self.writer.flush()
