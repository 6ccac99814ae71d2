"""A MONAI Deploy application: OCT DICOM series in, derived series out.

    python app.py -i INPUT -o OUTPUT [-m BUNDLE]

BUNDLE is an unpacked `oct-despeckle export` archive. Without it, the installed package's own bundle runs.
"""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator

from oct_despeckle import InputError, __version__, workflows
from oct_despeckle.cohort.evaluator import CohortEvaluator
from oct_despeckle.errors import EXPECTED, one_line, print_error
from oct_despeckle.locations import BUNDLE_ROOT

log = logging.getLogger("oct_despeckle")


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


def find_bundle(folder: Path) -> Path:
    bundles = [path.parents[1] for path in folder.rglob("configs/metadata.json")]
    if len(bundles) != 1:
        raise InputError(f"{folder}: must hold one unpacked bundle, not {len(bundles)}")
    return bundles[0]


def release_of(bundle: Path) -> str:
    metadata = bundle / "configs/metadata.json"
    try:
        return str(json.loads(metadata.read_bytes())["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{metadata}: damaged ({one_line(error)})") from error


def build_evaluator(bundle: Path, source: Path, destination: Path) -> CohortEvaluator:
    """Another release's config names components that this one may lack, so only its model is taken."""
    settings = {"dataset_dir": source, "output_dir": destination, "report": False}
    if (release := release_of(bundle)) != __version__:
        log.warning("%s is of release %s: its model runs with the config of %s", bundle, release, __version__)
        bundle, settings["model_dir"] = BUNDLE_ROOT, bundle / "models"
    return workflows.build([str(bundle / "configs/inference")], ["evaluator"], bundle_root=bundle, **settings)[0]


class DespeckleApp(Application):
    def compose(self) -> None:
        context = Application.init_app_context(self.argv)
        context.models = None  # the SDK would take a bundle's folder for a folder of models
        source, destination, models = (
            Path(path).resolve() for path in (context.input_path, context.output_path, context.model_path)
        )
        asked = "model" in context.args or "HOLOSCAN_MODEL_PATH" in os.environ
        self.despeckle = Despeckle(
            self, build_evaluator(find_bundle(models) if asked else BUNDLE_ROOT, source, destination)
        )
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
