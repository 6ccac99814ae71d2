"""Training on a simulated device unlike those of the shipped weights, scored on other eyes with known truth.

python scripts/benchmarks/adaptation.py FOLDER adapt scratch [--minutes 5]
"""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import print_table, psnr
from scipy import fft

from oct_despeckle import denoise, workflows
from oct_despeckle.arrays import Floats
from oct_despeckle.evaluation.metrics import lesion_grid, share_kept
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import Simulated, simulate

RECIPES = {"adapt": ["train"], "scratch": ["train", "scratch"]}


@dataclass(frozen=True)
class UnseenSpeckle(Speckle):
    """A grain of 1.4 by 0.5 pixels, tilted by 30 degrees, and a gain that varies by 1.5 dB between A-scans."""

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        z, x = np.meshgrid(fft.fftfreq(shape[-2]), fft.fftfreq(shape[-1]), indexing="ij")
        along, across = z * np.cos(np.pi / 6) + x * np.sin(np.pi / 6), x * np.cos(np.pi / 6) - z * np.sin(np.pi / 6)
        spectrum = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
        field = fft.ifft2(spectrum * np.exp(-2 * np.pi**2 * ((1.4 * along) ** 2 + (0.5 * across) ** 2)))
        decibels = 20 * np.log10(np.abs(field)) + rng.normal(0, 1.5, (*shape[:-2], 1, shape[-1]))
        return (decibels - decibels.mean()).astype(np.float32)


def eye(seed: int, scans: int) -> Simulated:
    diseases = [[], ["drusen"], ["foci", "gaps"], ["cysts"]][seed % 4]
    return simulate((scans, 320, 384), seed=seed, diseases=diseases, speckle=UnseenSpeckle())


def score(name: str, model: Path | None, eyes: list[Simulated]) -> dict[str, object]:
    def quality(context: bool) -> float:
        return float(np.mean([psnr(denoise(one.noisy, model=model, context=context), one.truth) for one in eyes]))

    scan, lesions = eyes[0].noisy[0].astype(np.float32), lesion_grid((320, 384), 80, 2)
    response = denoise(scan + lesions, model=model) - denoise(scan, model=model)
    return {
        "weights": name,
        "scan by scan, dB": quality(context=False),
        "with context, dB": quality(context=True),
        "lesion kept": share_kept(response, lesions),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and models; a model that is there is only scored")
    parser.add_argument("recipes", nargs="+", choices=RECIPES)
    parser.add_argument("--minutes", type=float, default=5, help="for each recipe")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("oct_despeckle.training").setLevel(logging.INFO)
    data = arguments.folder / "data"
    if not data.exists():
        data.mkdir(parents=True)
        for seed in range(4):
            np.save(data / f"{seed}.npy", eye(seed, 24).noisy)
    for recipe in arguments.recipes:
        if not (model := arguments.folder / recipe).exists():
            places = {"dataset_dir": data, "output_dir": model, "cache_dir": data.with_name("fused")}
            workflows.run(RECIPES[recipe], minutes=arguments.minutes, **places)
    eyes = [eye(seed, 6) for seed in range(100, 104)]
    print_table([score("shipped", None, eyes), *(score(r, arguments.folder / r, eyes) for r in arguments.recipes)])


if __name__ == "__main__":
    main()
