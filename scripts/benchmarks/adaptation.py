"""Training on a simulated device whose noise the shipped weights never saw, scored on other eyes with known truth.

    python scripts/benchmarks/adaptation.py FOLDER adapt scratch paper-loss

`paper-loss` is the paper's targets, Gaussian noise and loss, with our compact network, patches and optimiser.
"""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import print_table, psnr
from scipy import fft

from oct_despeckle import denoise, workflows
from oct_despeckle.arrays import Floats
from oct_despeckle.diffusion.schedule import noise_levels
from oct_despeckle.evaluation.metrics import lesion_grid, share_kept
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import Simulated, simulate
from oct_despeckle.training.forward import Batch

MINUTES = {"adapt": 5, "scratch": 5, "paper-loss": 30}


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


class PaperLoss:
    """Gaussian noise on the fused label. The squared error of x̂₀ over σₜ² is that of the ε that it implies."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler, self.sigmas = scheduler, noise_levels(scheduler)[1:]

    def __call__(self, batch: dict[str, torch.Tensor], device: torch.device, non_blocking: bool = False) -> Batch:
        x0 = batch["label"]
        timesteps = torch.randint(100, (len(x0),))
        inputs = torch.cat([self.scheduler.add_noise(x0, torch.randn_like(x0), timesteps), batch["image"][:, 1:]], 1)
        weight = self.sigmas[timesteps].view(-1, 1, 1, 1).expand_as(x0) ** -2
        return inputs.to(device), torch.cat([x0, weight], 1).to(device), (timesteps.to(device),), {}

    @staticmethod
    def loss(prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return target[:, 1:] * (prediction - target[:, :1]) ** 2


def train(recipe: str, data: Path, model: Path) -> None:
    settings: dict[str, Any] = {"dataset_dir": data, "output_dir": model, "minutes": MINUTES[recipe]}
    settings["cache_dir"] = data.with_name("fused")
    if recipe == "paper-loss":
        (scheduler,) = workflows.build(["train"], ["scheduler"])
        settings |= {"forward_process": PaperLoss(scheduler), "loss": PaperLoss.loss, "noise": "gaussian"}
        settings |= {"preprocessing::transforms::2::include_target": True, "train::dataset::shares": [1, 0, 0, 0]}
        settings["preprocessing::transforms::3"] = {"_target_": "Identity", "_disabled_": True}
        settings["train::dataset::data::0"] = {
            "_target_": "oct_despeckle.training.adaptation.fused_patch",
            "_mode_": "callable",
            "blocks": "$@fused.training",
            "lesions": False,
        }
    workflows.run(["train"] if recipe == "adapt" else ["train", "scratch"], **settings)


def score(name: str, model: Path | None, eyes: list[Simulated]) -> dict[str, object]:
    def quality(**options: Any) -> float:
        return float(np.mean([psnr(denoise(one.noisy, model=model, **options), one.truth) for one in eyes]))

    # The paper picks t by eye, so its loss gets the best t there is.
    t = max(range(30, 101, 10), key=lambda t: quality(t=t, context=False)) if name == "paper-loss" else "auto"
    scan, lesions = eyes[0].noisy[0].astype(np.float32), lesion_grid((320, 384), 80, 2)
    response = denoise(scan + lesions, model=model, t=t) - denoise(scan, model=model, t=t)
    return {
        "weights": name,
        "t": t,
        "scan by scan, dB": quality(t=t, context=False),
        "with context, dB": "" if name == "paper-loss" else quality(),
        "lesion kept": share_kept(response, lesions),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and models; a model that is there is only scored")
    parser.add_argument("recipes", nargs="+", choices=MINUTES)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("oct_despeckle.training").setLevel(logging.INFO)
    data = arguments.folder / "data"
    if not data.exists():
        data.mkdir(parents=True)
        for seed in range(4):
            np.save(data / f"{seed}.npy", eye(seed, 24).noisy)
    for recipe in arguments.recipes:
        if not (arguments.folder / recipe).exists():
            train(recipe, data, arguments.folder / recipe)
    eyes = [eye(seed, 6) for seed in range(100, 104)]
    print_table([score("shipped", None, eyes), *(score(r, arguments.folder / r, eyes) for r in arguments.recipes)])


if __name__ == "__main__":
    main()
