"""The Ignite evaluator: the one loop over a cohort. Reading and writing overlap with the network."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from ignite.engine import Events
from monai.data import MetaTensor
from monai.engines import IterationEvents, SupervisedEvaluator
from tqdm import tqdm

from oct_despeckle.align.inferer import SelfFusionInferer
from oct_despeckle.cohort.dataset import Case, Item
from oct_despeckle.cohort.fingerprint import fingerprint
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.review import Processed
from oct_despeckle.cohort.run import CohortRun
from oct_despeckle.errors import InputError
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.inference.tensors import as_array, as_image, rounded_to

log = logging.getLogger(__name__)

#: An inferer's prediction, and what it says of each of its volumes.
Prediction = tuple[Any, list[Any]]


class CohortEvaluator(SupervisedEvaluator):
    """A batch is a list of cases. Handlers see it, and the output, decollated: one item for each series.

    A case that fails, or is finished already, is in neither. Other arguments are `SupervisedEvaluator`'s.
    """

    network: Any  # whatever the inferer takes

    def __init__(self, *, cohort: CohortRun, postprocessing: Callable[[Item], Any], banner: str, **kwargs: Any) -> None:
        super().__init__(decollate=False, **kwargs)
        self.cohort, self.postprocessing, self.banner = cohort, postprocessing, banner

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.cohort.outputs.jobs:
            raise InputError("give both --dataset_dir and --output_dir")
        if isinstance(self.inferer, DespeckleInferer):
            self.inferer.check(self.network)
        dataset = getattr(self.data_loader, "dataset", None)
        pipeline = fingerprint(getattr(dataset, "transform", None), self.inferer, self.postprocessing)
        with self.cohort.session(getattr(self.inferer, "settings", {}), pipeline), self.mode(self.network):
            log.info("%s", self.banner)
            if self.state.epoch_length:
                super().run(global_epoch)

    def _fire_event(self, event_name: Any, *args: Any, **kwargs: Any) -> None:
        """Handlers expect an output, so they are not told of an iteration that has none."""
        if event_name != Events.ITERATION_COMPLETED or self.state.output:
            super()._fire_event(event_name, *args, **kwargs)

    def _iteration(self, engine: SupervisedEvaluator, cases: list[Case]) -> list[Item]:  # type: ignore[override]
        self.state.output = None  # the last volume's memory is freed once it is written
        items = [item for case in cases if isinstance(case, list) for item in case]
        predictions = dict(zip(map(id, items), self._predict_all(items), strict=True))
        self.cohort.wait()
        self.state.batch, self.state.output = [], []
        for case in cases:
            if isinstance(case, Outcome):
                self.cohort.end(case)
                continue
            job = self.cohort.outputs.jobs[case[0]["case"] - 1]
            try:
                self.state.output += self._finish(case, [predictions[id(item)] for item in case])
                self.state.batch += case
            except Exception as error:  # one bad volume never stops a run
                self.cohort.end(Outcome.of_error(job, error, unnamed=True))
        if self.state.output:
            self.fire_event(IterationEvents.FORWARD_COMPLETED)
            self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _predict_all(self, items: list[Item]) -> list[Prediction | Exception]:
        """Loose scans go side by side, since one alone cannot keep the device busy."""
        predictions: list[Prediction | Exception] = []
        if isinstance(self.inferer, DespeckleInferer) and len(items) > 1 and all(map(_is_one_scan, items)):
            volumes = [as_array(item["image"])[0] for item in items]
            scales = [getattr(item["image"], "meta", {}).get("scale") for item in items]
            with suppress(Exception):  # taken one by one below, only the scan that is at fault fails
                runs = self.inferer.despeckle_many(volumes, self.network, scales)
                return [run if isinstance(run, Exception) else (run.scans[None], [run]) for run in runs]
        for item in items:
            try:
                predictions.append(self._predict(item))
            except Exception as error:
                predictions.append(error)
        return predictions

    def _predict(self, item: Item) -> Prediction:
        image = MetaTensor(item["image"])
        if not isinstance(self.inferer, DespeckleInferer | SelfFusionInferer):
            return self._predict_scans(image), []
        scans, label = image.shape[0] * image.shape[1], f"Case {item['case']}"
        with tqdm(desc=label, total=scans, unit="scan", leave=False, disable=True if scans == 1 else None) as bar:
            image.meta = {**image.meta, "progress": bar.update}
            pred = self.inferer(image, self.network)
        return pred, getattr(pred, "meta", {}).get("runs", [])

    def _predict_scans(self, image: MetaTensor) -> Any:
        """MONAI's own inferers know nothing of volumes, and get a batch of one-channel scans."""
        scans = image.as_tensor().flatten(0, 1)[:, None].to(self.state.device, torch.float32)
        pred = as_array(self.inferer(scans, self.network))[:, 0]
        return rounded_to(pred.reshape(*image.shape[:2], *pred.shape[1:]), as_array(image).dtype)

    def _finish(self, case: list[Item], predictions: list[Prediction | Exception]) -> list[Item]:
        outputs, processed = [], []
        for item, prediction in zip(case, predictions, strict=True):
            if isinstance(prediction, Exception):
                raise prediction
            series = Processed(item["volume"], as_array(item["image"]), as_array(prediction[0]), prediction[1])
            results = {"pred": series.after} | ({} if series.error is None else {"uncertainty": series.error})
            tensors = {key: _like(item["image"], pixels, series) for key, pixels in results.items()}
            outputs.append(self.postprocessing({**item, **tensors}))
            processed.append(series)
        self.cohort.finish(case[0]["case"], processed)
        return outputs


def _is_one_scan(item: Item) -> bool:
    return tuple(item["image"].shape[:2]) == (1, 1)


def _like(image: Any, pixels: Any, series: Processed) -> MetaTensor:
    """A result with the image's metadata, so that `Invertd` can undo the preprocessing, and the scale that was used."""
    result = as_image(pixels)
    if isinstance(image, MetaTensor):
        result.copy_meta_from(image)
    if series.runs:
        result.meta["scale"] = "linear" if series.runs[0].scale.linear else "log"
    return result
