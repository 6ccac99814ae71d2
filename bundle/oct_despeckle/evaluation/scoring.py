"""Every figure for one volume."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.evaluation import metrics, specks
from oct_despeckle.evaluation.methods import Method, tune_blur
from oct_despeckle.evaluation.probes import Probes
from oct_despeckle.evaluation.regions import Regions
from oct_despeckle.intensity.scale import Scale, as_float

RAW, BLUR, REFERENCE = "raw", "tuned blur", "reference"
#: SSIM's window.
SMALLEST_SIDE = 11

type Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    """`volumes` has the raw scans first, then any other tools' results and the reference, as (scans, rows, columns)."""

    volumes: dict[str, Array]
    scale: Scale
    models: Mapping[str, Method]
    data_range: float | None

    def __post_init__(self) -> None:
        if min(shape := self.volumes[RAW].shape[1:]) < SMALLEST_SIDE:
            raise InputError(f"a scan of {shape} is too small to score; it needs {SMALLEST_SIDE} pixels a side")

    @cached_property
    def methods(self) -> dict[str, Method]:
        """The models, after a blur that is tuned on the middle scan."""
        middle = {name: self.scale.to_unit(volume[len(volume) // 2]) for name, volume in self.volumes.items()}
        return {BLUR: tune_blur(middle[RAW], middle.get(REFERENCE)), **self.models}

    def results(self, index: int) -> dict[str, Floats]:
        """One scan, raw, by each method, and in the reference."""
        scale = "linear" if self.scale.linear else "log"
        ours = {name: method(self.volumes[RAW], index, scale) for name, method in self.methods.items()}
        stored = {name: volume[index] for name, volume in self.volumes.items()}
        return {name: as_float(scan) for name, scan in ({RAW: stored[RAW]} | ours | stored).items()}

    def score(self, index: int, results: dict[str, Floats], regions: Regions) -> dict[str, Figures]:
        raw, probes = results[RAW], Probes(self.volumes[RAW], index, self.scale)
        units = {name: self.scale.to_unit(scan) for name, scan in results.items()}
        figures = {}
        for name, scan in results.items():
            figures[name] = metrics.region_figures(scan, regions) | metrics.edge_figures(scan, raw)
            figures[name]["dark_specks"] = specks.dark_specks(units[name], units[RAW])
            if name in self.methods:
                figures[name] |= probes.kept_by(self.methods[name])
        if (reference := results.get(REFERENCE)) is not None:
            span = self._span(reference)
            figures[REFERENCE]["psnr"] = metrics.own_psnr(reference, span)
            for name in results.keys() - {REFERENCE}:
                figures[name] |= {
                    "psnr": metrics.psnr(results[name], reference, span),
                    "ssim": metrics.ssim(results[name], reference, span),
                    "false_specks": specks.false_specks(units[name], units[REFERENCE]),
                }
        return figures

    def _span(self, reference: Floats) -> float:
        is_8_bit = self.volumes[RAW].dtype == np.uint8
        return self.data_range or (255 if is_8_bit else float(np.nanmax(reference) - np.nanmin(reference)))
