"""The Duke 2013 benchmark (Fang et al., IEEE TMI 32(11), 2013), on the authors' download.

    python scripts/benchmarks/duke.py FOLDER [--model MODEL]

FOLDER holds cases N/, each with test.tif, 1.tif to 4.tif and average.tif, or with frames/1.png to 5.png and
average.png.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import duke_cases, print_table, psnr
from scipy.ndimage import gaussian_filter

from oct_despeckle import denoise
from oct_despeckle.arrays import Array
from oct_despeckle.cohort.quality import residual_structure
from oct_despeckle.evaluation.metrics import ssim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    cases = duke_cases(arguments.folder)
    ours = partial(denoise, model=arguments.model)
    methods: dict[str, Callable[[Array], Array]] = {
        "raw": lambda frames: frames[2],
        "Gaussian blur, 1.5 x 4 pixels": lambda frames: gaussian_filter(frames[2].astype(float), (1.5, 4)),
        "oct-despeckle, one frame": lambda frames: ours(frames[2]),
        "oct-despeckle, five frames": lambda frames: ours(frames)[2],
    }
    rows = []
    for name, method in methods.items():
        figures = []
        for frames, average in cases:
            result = method(frames).astype(float)
            figures.append([psnr(result, average), ssim(result, average, 255), residual_structure(frames[2] - result)])
        mean = np.mean(figures, axis=0)
        rows.append(
            {
                f"{len(cases)} cases": name,
                "PSNR, dB": mean[0],
                "SSIM": f"{mean[1]:.3f}",
                "structure removed": f"{mean[2]:.3f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
