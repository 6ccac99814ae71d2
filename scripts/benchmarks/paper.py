"""The experiment of Hu, Tao and Oguz (2022) on simulated eyes, with every baseline. Needs the `benchmark` extra.

    python scripts/benchmarks/paper.py FOLDER

It trains on six nerve head volumes and tests on the middle scans of six fovea volumes. It prints the paper's table 1,
a sweep of t, the samplers and a verdict on each claim, and saves the paper's figures 2 and 3 in FOLDER.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import classical
import contenders
import numpy as np
import torch
from classical import middle
from common import print_table, psnr
from contenders import SNR_LEVELS, Eye, eyes
from pmfn import PMFN

from oct_despeckle import denoise
from oct_despeckle.arrays import Floats
from oct_despeckle.evaluation import metrics
from oct_despeckle.evaluation.regions import find_regions
from oct_despeckle.evaluation.statistics import summarise
from oct_despeckle.files.atomic import staged
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.pictures import contact_sheet, stacked

PAPER, OURS = "the paper's recipe", "ours"
SWEEP = (0, 20, 30, 36, 41, 46, 51, 56, 62, 70, 85, 100)
PICTURED = (0, 20, 41, 46, 51, 70)


def tuned(name: str, folder: Path) -> Floats:
    """A classical peer's results, with the best setting for each SNR on part of a test eye whose truth it may see."""
    path, part = folder / f"peers/{name}.npy", np.s_[..., 64:256, 64:192]
    if not path.exists():
        best = {eye.snr_db: classical.tune(name, eye.raw[part], middle(eye.truth)[part]) for eye in eyes("fovea")[::2]}
        print(f"{name}, settings by SNR: {best}", flush=True)
        with staged(path) as stage:
            np.save(stage, [classical.PEERS[name][0](eye.raw, best[eye.snr_db]) for eye in eyes("fovea")])
    return np.load(path)


def run_pmfn(network: PMFN, raw: Floats) -> Floats:
    scale = fit_scale(raw)
    scans = contenders.with_neighbours(np.stack([scale.to_unit(scan) for scan in raw]), len(raw) // 2)
    return scale.restore(network(torch.from_numpy(scans)[None])[0, 0].numpy(), middle(raw))


def alone(model: Path, raw: Floats, **options: Any) -> Floats:
    return denoise(middle(raw), model=model, **options)


def at_best_t(model: Path, eye: Eye, ts: Iterable[int]) -> Floats:
    """The paper picks t by eye, so its recipe gets the best there is."""
    return max((alone(model, eye.raw, t=t) for t in ts), key=lambda scan: psnr(scan, middle(eye.truth)))


def save_sheet(path: Path, rows: list[tuple[Eye, dict[str, Floats]]]) -> None:
    sheets = [
        contact_sheet([(f"{name}, SNR {eye.snr_db} dB", scan[40:280] / 127.5 - 1, None) for name, scan in row.items()])
        for eye, row in rows
    ]
    stacked(sheets).save(path)


def sweep(name: str, model: Path, picture: Path) -> dict[int, dict[int, float]]:
    """PSNR against the truth, by SNR and t."""
    results = [(eye, {t: alone(model, eye.raw, t=t) for t in SWEEP}) for eye in eyes("fovea")]
    save_sheet(picture, [(eye, {f"t = {t}": scans[t] for t in PICTURED}) for eye, scans in results[::2]])
    scores = np.array([[psnr(scan, middle(eye.truth)) for scan in scans.values()] for eye, scans in results])
    by_level = scores.reshape(len(SNR_LEVELS), -1, len(SWEEP)).mean(axis=1).tolist()
    curves = {level: dict(zip(SWEEP, row, strict=True)) for level, row in zip(SNR_LEVELS, by_level, strict=True)}
    print_table([{name: f"SNR {snr} dB", **{f"t = {t}": curve[t] for t in SWEEP}} for snr, curve in curves.items()])
    return curves


def table_one(methods: dict[str, list[Floats]], picture: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """Prints the table, and returns its cells by method and metric, each with its p beside PMFN."""
    rows, truths, shown = [], dict[str, list[float]](), []
    for number, eye in enumerate(eyes("fovea")):
        raw, regions = middle(eye.raw), find_regions(middle(eye.raw))
        results = {name: scans[number] for name, scans in methods.items()}
        for name, scan in results.items():
            figures = metrics.region_figures(scan, regions) | metrics.edge_figures(scan, raw)
            rows.append({"subject": number, "method": name, "psnr": psnr(scan, middle(eye.mean)), **figures})
            truths.setdefault(name, []).append(psnr(scan, middle(eye.truth)))
        pictured = {name: results[name] for name in ("PMFN", PAPER, OURS)}
        shown.append((eye, {"5-mean": middle(eye.mean), **pictured, "truth": middle(eye.truth)}))
    save_sheet(picture, shown[::2])
    cells = {(cell["method"], cell["metric"]): cell for cell in summarise(rows, against="PMFN")}
    titles = {"snr": "SNR, dB", "psnr": "PSNR to the 5-mean", "cnr": "CNR", "enl": "ENL", "edge_preservation": "edges"}
    print_table(
        [
            {
                "method": name,
                **{title: "{mean:.4g} ± {sd:.2g}".format(**cells[name, key]) for key, title in titles.items()},
                "PSNR to the truth": f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}",
            }
            for name, scores in truths.items()
        ]
    )
    return cells


def compare_samplers(models: dict[str, tuple[Path, int]], eye: Eye) -> None:
    """Each model from its best t."""
    samplers: dict[str, dict[str, Any]] = {f"DDIM, {steps} passes": {"steps": steps} for steps in (1, 2, 5, 10)}
    samplers |= {"DDIM, 5 passes, eta 1": {"steps": 5, "eta": 1.0}, "DDPM, t passes": {"sampler": "ddpm"}}
    print_table(
        [
            {
                "PSNR to the truth": sampler,
                **{
                    f"{name}, t = {t}": psnr(alone(model, eye.raw, t=t, **options), middle(eye.truth))
                    for name, (model, t) in models.items()
                },
            }
            for sampler, options in samplers.items()
        ]
    )


def judge(name: str, curves: dict[int, dict[int, float]], cells: dict[tuple[str, str], dict[str, Any]]) -> None:
    best = [max(curve, key=curve.__getitem__) for curve in curves.values()]
    loss = min(max(curve.values()) - curve[70] for curve in curves.values())
    claims = [
        ("noisier scans want a larger t", best == sorted(best, reverse=True) and best[0] > best[-1], f"best t {best}"),
        ("too large a t harms", loss > 0.3, f"t = 70 loses at least {loss:.1f} dB"),
    ]
    for metric in ("snr", "cnr", "enl"):
        own, other = cells[name, metric], cells["PMFN", metric]
        evidence = f"{own['mean']:.4g} against {other['mean']:.4g}, p = {own['p']:.1g}"
        claims.append((f"better {metric.upper()} than PMFN", own["mean"] > other["mean"] and own["p"] < 0.05, evidence))
    print_table([{name: claim, "holds": "yes" if holds else "no", "evidence": why} for claim, holds, why in claims])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models and figures; models that are there are used again")
    parser.add_argument("--steps", type=int, default=2500, help="for each network of the learned baselines")
    parser.add_argument("--our-steps", type=int, default=1000)
    arguments = parser.parse_args()
    folder = arguments.folder
    pmfn = contenders.pmfn(folder, arguments.steps)
    models = {PAPER: contenders.papers_recipe(folder, arguments.steps)}
    models[OURS] = contenders.ours(folder, arguments.our_steps)
    print_table([row for path in sorted(folder.glob("*/curves.json")) for row in json.loads(path.read_bytes())])

    curves = {name: sweep(name, model, folder / f"figure-2-{model.name}.png") for name, model in models.items()}
    best = {name: {snr: max(curve, key=curve.__getitem__) for snr, curve in curves[name].items()} for name in models}
    tests, near = eyes("fovea"), {snr: range(max(t - 4, 1), min(t + 5, 101)) for snr, t in best[PAPER].items()}
    methods = {
        "raw": [middle(eye.raw) for eye in tests],
        **{name: list(tuned(name, folder)) for name in classical.PEERS},
        "PMFN": [run_pmfn(pmfn, eye.raw) for eye in tests],
        PAPER: [at_best_t(models[PAPER], eye, near[eye.snr_db]) for eye in tests],
        "ours, scan by scan": [alone(models[OURS], eye.raw) for eye in tests],
        OURS: [middle(denoise(eye.raw, model=models[OURS])) for eye in tests],
    }
    cells = table_one(methods, folder / "figure-3.png")
    compare_samplers({name: (model, best[name][tests[2].snr_db]) for name, model in models.items()}, tests[2])
    for name in models:
        judge(name, curves[name], cells)


if __name__ == "__main__":
    main()
