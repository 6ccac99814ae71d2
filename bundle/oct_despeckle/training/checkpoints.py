"""Checkpoints that survive a kill. MONAI's `CheckpointSaver` writes in place, so one could be left half-written."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from oct_despeckle.diffusion.model import read_weights
from oct_despeckle.distributed import world
from oct_despeckle.errors import InputError
from oct_despeckle.files.atomic import staged

log = logging.getLogger(__name__)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: damaged, or from another recipe; move it away to start again")


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint")
    try:
        return dict(read_weights(path.read_bytes()))
    except Exception as error:  # torch raises many kinds for a broken archive
        raise _damaged(path) from error


class Resume:
    """Saves the trainer and `objects` after each epoch, and picks up from there if the same run is started again.

    `identity` is whatever makes it the same run: settings and data hashes. A run that has no checkpoint of its own yet
    starts from the file `start`, if one is given, whatever settings or release that came from.
    """

    def __init__(self, *, folder: str | Path, objects: dict[str, Any], identity: Any, start: str | Path | None) -> None:
        self.start = None if start is None else Path(str(start)).expanduser()
        if self.start and not self.start.is_file():
            raise InputError(f"{self.start}: no such checkpoint")
        digest = hashlib.sha256(json.dumps([identity, str(self.start)], sort_keys=True).encode()).hexdigest()
        self.path, self.objects = Path(folder) / f"checkpoint-{digest[:12]}.pt", objects

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._load)
        if world()[0] == 0:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
            engine.add_event_handler(Events.COMPLETED, lambda: self.path.unlink(missing_ok=True))

    def _load(self, engine: Engine) -> None:
        path = self.path if self.path.is_file() else self.start
        if path is None:
            for other in self.path.parent.glob("checkpoint-*.pt"):
                log.warning(
                    "%s is from other data, settings or another release; --resume would continue it", other.name
                )
            return
        saved = read_checkpoint(path)
        try:
            for name, item in self.objects.items():
                item.load_state_dict(saved[name])
            engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
        except (KeyError, ValueError, RuntimeError) as error:
            raise _damaged(path) from error
        log.info("Resuming at step %d", engine.state.iteration)

    def _save(self, engine: Engine) -> None:
        saved = {name: item.state_dict() for name, item in self.objects.items()}
        with staged(self.path) as path:
            torch.save({**saved, "epoch": engine.state.epoch, "iteration": engine.state.iteration}, path)
