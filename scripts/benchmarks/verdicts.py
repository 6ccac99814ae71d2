"""How often the verdict flags harm done on purpose, and how often it flags a good result, on simulated devices.

python scripts/benchmarks/verdicts.py [--devices 60] [--first-seed 1000] [--model MODEL]

The limits in `cohort/verdict.py` were set on seeds below 1000.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from oct_despeckle import workflows
from oct_despeckle.arrays import Array
from oct_despeckle.cohort.review import Processed, describe
from oct_despeckle.cohort.sources import Source
from oct_despeckle.files.volume import Volume
from oct_despeckle.simulation.display import through_jpeg
from oct_despeckle.simulation.retina import DISEASES
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import REGIONS, simulate

GOOD = "none"
#: Every third device gives a volume, long enough for its scans to be taken for rows or columns.
SCANS = 40


def device(rng: np.random.Generator, scans: int, speckle: Speckle) -> tuple[Array, Array]:
    """The same scans as the device stores them, and as linear intensity."""
    snr_db = rng.uniform(18, 40)
    eye = simulate(
        (scans, *((192, 128) if scans > 1 else rng.integers(256, 448, 2))),  # type: ignore[arg-type]
        seed=int(rng.integers(2**31)),
        region=REGIONS[int(rng.random() < 0.25)],
        diseases=[name for name in DISEASES if rng.random() < 0.2],
        snr_db=snr_db,
        speckle=speckle,
        spacing_um=float(np.exp(rng.uniform(np.log(6), np.log(120)))),
        motion_px=rng.uniform(0, 2.5),
    ).noisy
    linear = (10 ** (eye / 255 * 1.75 * snr_db / 10)).astype(np.float32)  # the display spans 1.75 times the SNR
    black = np.percentile(eye, rng.uniform(10, 50))
    forms = (
        lambda: eye,
        lambda: linear,
        lambda: ((eye - black).clip(0) * 200).astype(np.uint16),
        lambda: (255 * (eye / 255) ** 1.6).round().astype(np.uint8),
        lambda: np.stack([through_jpeg(scan, 85) for scan in eye]).astype(np.uint8),
    )
    return forms[rng.integers(len(forms))](), linear


def spoiled(network: torch.nn.Module, rng: np.random.Generator) -> torch.nn.Module:
    """With noise in every weight, as large as the weights themselves."""
    network = copy.deepcopy(network)
    for weights in network.parameters():
        noise = torch.as_tensor(rng.standard_normal(weights.shape)).to(weights)
        weights.add_(noise * weights.square().mean().sqrt())
    return network


def cases(seed: int, inferer: Any, network: torch.nn.Module) -> Iterator[tuple[str, Processed]]:
    """One device's good result, and each harm that applies to it."""
    rng = np.random.default_rng(seed)
    speckle = Speckle.random(rng)
    scans, linear = device(rng, 1 if seed % 3 else SCANS, speckle)

    def result(before: Array, scale: str | None = None, model: torch.nn.Module = network) -> Processed:
        run = inferer.despeckle(before, model, scale=scale)
        return Processed(Volume(before, "sdw"), before[None], run.scans[None], [run])

    good = result(scans)
    clean, scale = good.after[0], good.scales[0]

    def changed(after: Array) -> Processed:
        return Processed(good.volume, good.before, after[None], good.runs)

    def in_unit(change: Any) -> Processed:
        unit = change(np.stack([scale.to_unit_full_size(scan) for scan in clean]))
        return changed(np.stack([scale.restore(*pair) for pair in zip(unit, scans, strict=True)]))

    sigma = rng.uniform(2, 4)
    yield GOOD, good
    yield "linear data taken for log", result(linear[:12], "log")
    yield "depth and width swapped", result(scans[:12].swapaxes(1, 2))
    yield "blur of 2 to 4 pixels", in_unit(lambda unit: gaussian_filter(unit, (0, sigma, sigma)))
    if speckle.looks <= 4:
        yield "nothing removed from a noisy scan", changed(scans)
    yield "a model with noisy weights", result(scans[:12], model=spoiled(network, rng))
    if not scale.linear:  # restoring linear data would mend it
        yield "2 to 5 % brighter", in_unit(lambda unit: unit + rng.uniform(0.04, 0.1))
    if len(scans) > 1:
        yield "depth and scans swapped", result(scans.swapaxes(0, 1)[::4])
        yield "width and scans swapped", result(scans.swapaxes(0, 2)[:SCANS])
        yield "scans shuffled before", result(rng.permutation(scans))
        yield "scans shuffled after", changed(rng.permutation(clean))
        yield "blur across scans", in_unit(lambda unit: gaussian_filter(unit, (sigma, 0, 0)))
        one = (np.arange(SCANS) == rng.integers(SCANS))[:, None, None]
        yield (
            "one scan blurred by 5 pixels",
            in_unit(lambda unit: np.where(one, gaussian_filter(unit, (0, 5, 5)), unit)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    model = {"model_dir": options.model} if options.model else {}
    inferer, network = workflows.build(["inference"], ["inferer", "network_def"], **model)
    tried, flagged = Counter[str](), Counter[str]()
    for seed in range(options.first_seed, options.first_seed + options.devices):
        for harm, series in cases(seed, inferer, network):
            reasons = describe(series, Source(()), judge=True)["reasons"]
            tried[harm] += 1
            flagged[harm] += bool(reasons)
            if bool(reasons) == (harm == GOOD):
                print(f"Seed {seed}, {harm}: {reasons or 'missed'}", flush=True)
    print("| Harm | Cases | Flagged |", "|---|---|---|", sep="\n")
    for harm in tried:
        print(f"| {harm} | {tried[harm]} | {flagged[harm]} |")
    print(f"| any harm | {tried.total() - tried[GOOD]} | {flagged.total() - flagged[GOOD]} |")


if __name__ == "__main__":
    main()
