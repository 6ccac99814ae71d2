"""A MONAI Deploy application: OCT DICOM series in, derived series out.

    python app.py -i INPUT -o OUTPUT [-m BUNDLE]

BUNDLE is an unpacked `oct-despeckle export` archive. Without it, the installed package's own bundle runs.
"""

import os
import sys
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator

from oct_despeckle import InputError, workflows
from oct_despeckle.cohort.evaluator import CohortEvaluator
from oct_despeckle.errors import EXPECTED, print_error
from oct_despeckle.locations import BUNDLE_ROOT


class Despeckle(Operator):
    """Runs the bundle's own loop. The SDK's DICOM operators mishandle multi-frame OCT, and it has no writer for it."""

    def __init__(self, fragment: Application, evaluator: CohortEvaluator) -> None:
        self.evaluator = evaluator
        self.error: BaseException | None = None
        super().__init__(fragment, CountCondition(fragment, 1), name="despeckle")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        try:
            self.evaluator.run()
        except EXPECTED as error:  # Holoscan would print it as a crash
            self.error = error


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
        places = {"bundle_root": bundles[0], "dataset_dir": source, "output_dir": destination}
        (evaluator,) = workflows.build([str(bundles[0] / "configs/inference")], ["evaluator"], report=False, **places)
        self.despeckle = Despeckle(self, evaluator)
        self.add_operator(self.despeckle)


def main() -> int:
    try:
        app = DespeckleApp()
        app.run()
        if app.despeckle.error:
            raise app.despeckle.error
    except EXPECTED as error:
        print_error(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
