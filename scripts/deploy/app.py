"""A MONAI Deploy application: OCT DICOM series in, derived series out.

    python app.py -i INPUT -o OUTPUT [-m BUNDLE]

BUNDLE is an unpacked `oct-despeckle export` archive. Without it, the installed package's own bundle runs.
"""

import logging
import os
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Image, IOType, Operator, OperatorSpec
from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator

from oct_despeckle import InputError, workflows
from oct_despeckle.cohort.dataset import CohortDataset, Item
from oct_despeckle.cohort.journal import Journal
from oct_despeckle.cohort.outcome import Outcome
from oct_despeckle.cohort.quality import measure
from oct_despeckle.errors import print_error
from oct_despeckle.locations import BUNDLE_ROOT


class ReadSeries(Operator):
    """Emits one series a tick. The SDK's own DICOM operators mishandle multi-frame OCT."""

    def __init__(self, fragment: Application, dataset: CohortDataset, journal: Journal) -> None:
        self.dataset, self.journal, self.indices = dataset, journal, iter(range(len(dataset)))
        self.in_flight: deque[Item] = deque()
        super().__init__(fragment, CountCondition(fragment, len(dataset)), name="read")

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("image")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        item = self.dataset[next(self.indices)]
        if "outcome" not in item and len(item["volumes"]) > 1:
            item = {"outcome": Outcome.of_error(item["job"], InputError("holds several series"), unnamed=True)}
        if "outcome" in item:
            self.journal.add(item["outcome"])
            return
        self.in_flight.append(item)
        # As float32, since the SDK's tensors would not keep 16-bit integers as they are.
        op_output.emit(Image(item["volumes"][0].scans[0].astype(np.float32)), "image")


class WriteSeries(Operator):
    def __init__(self, fragment: Application, reader: ReadSeries, inferer: Any) -> None:
        self.reader, self.inferer = reader, inferer
        super().__init__(fragment, name="write")

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("pred")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        pixels, item = np.asarray(op_input.receive("pred")), self.reader.in_flight.popleft()
        (volume,), job = item["volumes"], item["job"]
        result = volume.with_scans(
            (pixels if volume.array.dtype.kind == "f" else np.rint(pixels)).astype(volume.array.dtype)[None]
        )
        scale = self.inferer.scale(volume.scans[0])
        t = self.inferer.noise_step(volume.scans[0], scale) if self.inferer.t == "auto" else self.inferer.t
        series = [
            {**result.summary(), "t": t, "linear": bool(scale.floor), **measure(volume.scans[0], result.scans[0])}
        ]
        try:
            record = item["ledger"].commit(job, item["input_sha256"], [result], series)
            self.reader.journal.add(Outcome(job.number, "done", "", series, record["outputs"]))
        except InputError as error:
            self.reader.journal.add(Outcome.of_error(job, error))


class DespeckleApp(Application):
    def compose(self) -> None:
        context = Application.init_app_context(self.argv)
        context.models = None  # the SDK would take a bundle's folder for a folder of models
        source, destination, models = (
            Path(path).resolve() for path in (context.input_path, context.output_path, context.model_path)
        )
        asked = "model" in context.args or "HOLOSCAN_MODEL_PATH" in os.environ
        bundles = (
            [path.parents[1] for path in sorted(models.rglob("configs/metadata.json"))] if asked else [BUNDLE_ROOT]
        )
        if len(bundles) != 1:
            raise InputError(f"{models}: must hold one unpacked bundle, not {len(bundles)}")
        os.chdir(bundles[0])  # the operator leaves `bundle_root` at "."

        ids = ["ledger", "dataset", "inferer", "banner"]
        places = {"bundle_root": bundles[0], "dataset_dir": source, "output_dir": destination}
        ledger, dataset, inferer, banner = workflows.build([str(bundles[0] / "configs/inference")], ids, **places)
        logging.getLogger("oct_despeckle").info("%s", banner)
        self.journal = Journal(ledger, report=False)
        read = ReadSeries(self, dataset, self.journal)
        despeckle = MonaiBundleInferenceOperator(
            self,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", np.ndarray, IOType.IN_MEMORY)],
            app_context=context,
            bundle_path=bundles[0],
            name="despeckle",
        )
        self.add_flow(read, despeckle, {("image", "image")})
        self.add_flow(despeckle, WriteSeries(self, read, inferer), {("pred", "pred")})


def main() -> int:
    try:
        app = DespeckleApp()
        app.run()
        app.journal.close()
    except InputError as error:
        print_error(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
