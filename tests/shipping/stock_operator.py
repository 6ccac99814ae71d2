"""Someone else's Deploy application: `stock_operator.py IN.npy OUT.npy`, run in an unpacked bundle's folder."""

import sys
from pathlib import Path

import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Image, IOType, Operator
from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator


class Read(Operator):
    def setup(self, spec):
        spec.output("image")

    def compute(self, op_input, op_output, context):
        op_output.emit(Image(np.load(sys.argv[1])), "image")


class Write(Operator):
    def setup(self, spec):
        spec.input("pred")

    def compute(self, op_input, op_output, context):
        np.save(sys.argv[2], op_input.receive("pred"))


class App(Application):
    def compose(self):
        context = Application.init_app_context(self.argv[:1])
        context.models = None
        despeckle = MonaiBundleInferenceOperator(
            self,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", np.ndarray, IOType.IN_MEMORY)],
            app_context=context,
            bundle_path=Path.cwd(),
            name="despeckle",
        )
        self.add_flow(Read(self, CountCondition(self, 1), name="read"), despeckle, {("image", "image")})
        self.add_flow(despeckle, Write(self, name="write"), {("pred", "pred")})


App().run()
