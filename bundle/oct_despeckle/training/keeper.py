"""Which weights a run starts from, and which it leaves in the model folder."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch import nn

from oct_despeckle.diffusion.model import load_model, save_model
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.volume_network import VolumeUNet
from oct_despeckle.distributed import world
from oct_despeckle.errors import InputError
from oct_despeckle.locations import SHIPPED_MODEL

log = logging.getLogger(__name__)

#: Adapted weights may keep this much less of a lesion than the initial ones, and must gain this many dB.
LESION_TOLERANCE, LEAST_GAIN_DB = 0.02, 0.005


def check_places(folder: str | Path | None, initial_model: str | Path | None, has_data: bool) -> None:
    """Training never replaces a model: not the shipped one, the one it starts from, or an earlier result."""
    if not has_data:
        raise InputError("give --dataset_dir, the raw volumes to learn from")
    if folder is None:
        raise InputError("give --output_dir, the folder for the new model")
    target = Path(str(folder)).resolve()
    if target.is_file():
        raise InputError(f"{folder}: is a file, and a model is a folder")
    if target == SHIPPED_MODEL or (target / "model.pt").exists():
        raise InputError(f"{folder}: already holds a model; train into another folder, or delete this one")
    if initial_model is not None:
        load_model(initial_model)


def with_weights(network: nn.Module, folder: str | Path | None) -> nn.Module:
    """`network` with the weights of the model in `folder`, or as it is for None."""
    if folder is not None:
        try:
            stored = load_model(folder).network
            if isinstance(network, VolumeUNet) and type(stored) is CompactUNet:
                network.inherit(stored)
            else:
                network.load_state_dict(stored.state_dict())
        except RuntimeError as error:
            raise InputError(f"{folder}: holds another network than the one this recipe trains") from error
    return network


class KeepModel:
    """Writes the model folder when training ends.

    With a `judge`, the weights that it scored best are kept, the initial ones included, so adapting cannot leave the
    user worse off. Without one, the last weights are kept. It must come before `Resume` among the handlers, to score
    the initial weights, and to write the model before the checkpoint is deleted.
    """

    def __init__(
        self, *, network: nn.Module, folder: str | Path, settings: dict[str, Any], judge: Evaluator | None
    ) -> None:
        self.network, self.folder, self.settings, self.judge = network, Path(folder), settings, judge
        self.kept: dict[str, Any] = {}

    def attach(self, engine: Engine) -> None:
        if self.judge:
            self.judge.add_event_handler(Events.COMPLETED, self._consider)
            engine.add_event_handler(Events.STARTED, self._score_initial)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def _score_initial(self) -> None:
        if self.judge:
            self.judge.run()

    def _consider(self, judge: Evaluator) -> None:
        scores = {name: float(judge.state.metrics[name]) for name in ("psnr", "lesions_kept")}
        initial = self.kept.get("initial", scores)
        if not self.kept or (
            scores["psnr"] > max(self.kept["best"]["psnr"], initial["psnr"] + LEAST_GAIN_DB)
            and scores["lesions_kept"] >= initial["lesions_kept"] - LESION_TOLERANCE
        ):
            self.kept = {"initial": initial, "best": scores, "weights": deepcopy(self.network.state_dict())}

    def _write(self, engine: Engine) -> None:
        if self.judge:
            self.judge.run(engine.state.epoch)
            gain = self.kept["best"]["psnr"] - self.kept["initial"]["psnr"]
            if gain > 0:
                log.info("Adapting gained %.2f dB against the fused neighbours of held-out scans", gain)
            else:
                log.warning("Adapting did not help on held-out scans, so the model keeps its initial weights")
        if world()[0] == 0:
            save_model(self.folder, self.kept.get("weights") or self.network.state_dict(), self.settings)
            log.info("Saved the model after %d steps in %s", engine.state.iteration, self.folder)

    def state_dict(self) -> dict[str, Any]:
        return self.kept

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The best weights so far are judged again, since the checkpoint's scores may be of another validation."""
        if self.judge and state:
            current = deepcopy(self.network.state_dict())
            self.network.load_state_dict(state["weights"])
            self.judge.run()
            self.network.load_state_dict(current)
