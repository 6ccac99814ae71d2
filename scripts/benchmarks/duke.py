"""The Duke 2013 benchmark (Fang et al., IEEE TMI 32(11), 2013), on the authors' download.

    python scripts/benchmarks/duke.py FOLDER [--model MODEL]

FOLDER holds cases N/, each with test.tif, 1.tif to 4.tif and average.tif.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table, psnr
from PIL import Image
from scipy.ndimage import gaussian_filter

from oct_despeckle import denoise
from oct_despeckle.arrays import Array
from oct_despeckle.cohort.quality import residual_structure
from oct_despeckle.evaluation.metrics import ssim

FRAMES = ("1", "2", "test", "3", "4")


def read(case: Path, name: str) -> Array:
    return np.asarray(Image.open(case / f"{name}.tif").convert("L"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    cases = sorted(path.parent for path in arguments.folder.glob("*/test.tif"))
    if not cases:
        parser.error(f"{arguments.folder}: no cases with a test.tif")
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
        for case in cases:
            frames, average = np.stack([read(case, frame) for frame in FRAMES]), read(case, "average").astype(float)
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
