"""The data and trained models of the paper's experiment. Whatever is already in the folder is used again."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from fitting import fit
from pmfn import PMFN

from oct_despeckle import workflows
from oct_despeckle.align.transforms import RegisterNeighboursd, SelfFused
from oct_despeckle.arrays import Floats
from oct_despeckle.diffusion.model import save_model
from oct_despeckle.distributed import default_device
from oct_despeckle.files.atomic import staged
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate

#: Spaced like the paper's 92, 96 and 101 dB, which are on another scale.
SNR_LEVELS = (21, 25, 30)
REPEATS, SCAN_SHAPE = 5, (320, 384)


@dataclass(frozen=True)
class Repeat(Speckle):
    """Other speckle over the same eye."""

    number: int = 0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return super().draw(np.random.default_rng([int(rng.integers(2**31)), self.number]), shape)


@dataclass(frozen=True)
class Eye:
    """The first repeat, the mean of all five, and the truth, each (scans, rows, columns) in grey levels."""

    snr_db: int
    raw: Floats
    mean: Floats
    truth: Floats


@cache
def eyes(region: str) -> list[Eye]:
    """Six volumes, two at each SNR."""
    first, scans = {"nerve_head": (300, 12), "fovea": (400, 7)}[region]
    found = []
    for seed, snr_db in enumerate(np.repeat(SNR_LEVELS, 2).tolist(), first):
        made = [
            simulate((scans, *SCAN_SHAPE), seed=seed, region=region, snr_db=snr_db, speckle=Repeat(number=n))
            for n in range(REPEATS)
        ]
        repeats = np.array([one.noisy for one in made], np.float32)
        found.append(Eye(snr_db, repeats[0], repeats.mean(axis=0), made[0].truth))
    return found


def with_neighbours(unit: Floats, index: int) -> Floats:
    """A scan and the two beside it, registered. The scan stands in wherever they have nothing to show."""
    aligner = RegisterNeighboursd(radius=1)
    warps = aligner.around(aligner.window(unit.__getitem__), index, len(unit))
    stack = np.stack([unit[index], *(warp.apply(unit[other]) for other, warp in warps.items()), *[unit[index]] * 2])[:3]
    return np.where(np.isnan(stack), unit[index], stack)


@cache
def training_scans() -> Floats:
    """(scans, channels, rows, columns) in [-1, 1]: three raw scans, the 5-mean, and the paper's fusion of 5-means."""
    scans = []
    for eye in eyes("nerve_head"):
        scale = fit_scale(eye.raw)
        raw, mean = (np.stack([scale.to_unit(scan) for scan in volume]) for volume in (eye.raw, eye.mean))
        fused = SelfFused(weights="joint")(RegisterNeighboursd()({"image": mean}))["label"]
        scans += [[*with_neighbours(raw, index), mean[index], fused[index]] for index in range(1, len(raw) - 1)]
    return np.array(scans)


def _record(path: Path, steps: int, curves: dict[str, list[float]]) -> None:
    rows = [
        {"network": name, "steps": steps, "loss after each fifth": ", ".join(f"{loss:.4f}" for loss in curve)}
        for name, curve in curves.items()
    ]
    path.with_name("curves.json").write_text(json.dumps(rows))


def pmfn(folder: Path, steps: int) -> PMFN:
    torch.manual_seed(0)
    network, path = PMFN().to(default_device()), folder / "pmfn/model.pt"
    if not path.exists():
        curves = network.learn(training_scans(), steps)
        with staged(path) as stage:
            torch.save(network.state_dict(), stage)
            _record(stage, steps, curves)
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return network.cpu().eval().requires_grad_(False)


def papers_recipe(folder: Path, steps: int) -> Path:
    """Its network, schedule, noise and loss, from its config."""
    model = folder / "paper"
    if not (model / "model.pt").exists():
        torch.manual_seed(0)
        network, forward, loss, settings = workflows.build(
            ["train", "paper"], ["network", "forward_process", "loss", "model_settings"]
        )

        def step(batch: torch.Tensor) -> torch.Tensor:
            x, epsilon, timesteps, _ = forward({"label": batch, "seed": torch.randint(2**31, (1,))}, batch.device)
            return loss(network(x, *timesteps).float(), epsilon)

        curve = fit(network, step, training_scans()[:, 4:], steps=steps, batch=2, size=96)
        save_model(model, network.state_dict(), settings)
        _record(model / "model.pt", steps, {"the paper's": curve})
    return model


def ours(folder: Path, steps: int) -> Path:
    """`oct-despeckle train`, on the first repeats alone."""
    model, data = folder / "ours", folder / "nerve-heads"
    if not (model / "model.pt").exists():
        data.mkdir(parents=True, exist_ok=True)
        for number, eye in enumerate(eyes("nerve_head")):
            np.save(data / f"{number}.npy", eye.raw.astype(np.uint8))
        workflows.run(["train"], dataset_dir=data, output_dir=model, steps=steps, minutes=None)
    return model
