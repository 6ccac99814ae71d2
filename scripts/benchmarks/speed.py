"""Time and peak memory through each door, on simulated scans. Run it on an idle machine.

python scripts/benchmarks/speed.py [api] [doors] [formats] [cohort] [long] [peers]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import print_table, timed

from oct_despeckle import denoise, workflows
from oct_despeckle.arrays import Array
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.locations import BUNDLE_ROOT
from oct_despeckle.simulation.volumes import simulate

Rows = Iterator[dict[str, object]]


@cache
def _made(rows: int, columns: int) -> Array:
    return simulate((16, rows, columns), seed=21).noisy


def scans(count: int, rows: int = 512, columns: int = 500) -> Array:
    """Sixteen simulated scans, gone through back and forth."""
    return _made(rows, columns)[np.abs((np.arange(count) + 15) % 30 - 15)]


def save(path: Path, volume: Array) -> Path:
    write_volume([path], Volume(volume, "sdw"[-volume.ndim :]))
    return path


def best_ms(job: Callable[[], object], count: int = 1) -> float:
    return 1000 * min(timed(job)[1] for _ in range(3)) / count


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of `python -m …`, started from a small process so that none of ours is counted."""
    watcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True); "
    watcher += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    line = [sys.executable, "-c", watcher, sys.executable, "-m", *map(str, arguments)]
    kilobytes, seconds = timed(lambda: subprocess.check_output(line, cwd=BUNDLE_ROOT))
    return seconds, int(kilobytes) / 1e6


def api(_: Path) -> Rows:
    cases: list[tuple[tuple[int, int, int], dict[str, Any]]] = [
        ((1, 512, 500), {}),
        ((32, 512, 500), {}),
        ((32, 512, 500), {"context": False}),
        ((128, 256, 256), {}),
        ((8, 1024, 1000), {}),
        ((8, 512, 500), {"steps": 5}),
        ((1, 512, 500), {"sampler": "ddpm"}),
    ]
    for shape, options in cases:
        ms = best_ms(partial(denoise, scans(*shape), **options), shape[0])
        yield {"`denoise`": " x ".join(map(str, shape)), "options": options or "", "ms a scan": round(ms)}


def peers(_: Path) -> Rows:
    from bm3d import bm3d
    from skimage.restoration import denoise_nl_means

    (paper,), scan = workflows.build(["train", "paper"], ["network_def"]), scans(1)[0].astype(np.float32)
    with torch.inference_mode():
        for name, job in {
            "the paper's network, one pass": lambda: paper(torch.randn(1, 1, 512, 512), torch.tensor([46])),
            "BM3D": lambda: bm3d(scan, 30),
            "non-local means": lambda: denoise_nl_means(scan, 7, 11, 20, sigma=30),
        }.items():
            yield {"peer, on 512 x 500": name, "ms a scan": round(best_ms(job))}


def doors(folder: Path) -> Rows:
    png, volume = save(folder / "one.png", scans(1)[0]), save(folder / "large.nii", scans(500))
    bundle = ("monai.bundle", "run", "inference", "--config_file", "configs/inference.json")
    for name, arguments in {
        "`--help`": ("oct_despeckle", "--help"),
        "`denoise`, one 512 x 500 PNG": ("oct_despeckle", "denoise", png, folder / "a.png"),
        "`denoise`, a 500 x 512 x 500 NIfTI": ("oct_despeckle", "denoise", volume, folder / "a.nii"),
        "`monai.bundle run inference`, the same": (*bundle, "--dataset_dir", volume, "--output_dir", folder / "b"),
        "`fuse`, 32 x 512 x 500": ("oct_despeckle", "fuse", save(folder / "small.nii", scans(32)), folder / "c.nii"),
    }.items():
        yield dict(zip(("command", "s", "peak GB"), (name, *command(*arguments)), strict=True))


def formats(folder: Path) -> Rows:
    volume = Volume(scans(64), "sdw")
    for suffix in (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".dcm", ".npy", ".png"):
        paths = [folder / f"{index}{suffix}" for index in range(64 if suffix == ".png" else 1)]
        write, read = (best_ms(job, 64) for job in (partial(write_volume, paths, volume), partial(read_volumes, paths)))
        yield {"64 x 512 x 500": suffix, "read, ms a scan": read, "write, ms a scan": write}


def cohort(folder: Path) -> Rows:
    volume, count = scans(64), 12
    for index in range(count):
        save(folder / "in" / f"{index}.nii.gz", np.roll(volume, index, axis=2))
    memory, (seconds, peak) = (
        best_ms(partial(denoise, volume), 64),
        command("oct_despeckle", "denoise", folder / "in", folder / "out"),
    )
    ms = 1000 * seconds / (64 * count)
    yield {
        "cohort": f"{count} .nii.gz of 64 x 512 x 500",
        "ms a scan": ms,
        "in memory": memory,
        "ratio": ms / memory,
        "peak GB": peak,
    }


def long(folder: Path) -> Rows:
    for count in (500, 5000):
        source = save(folder / "long.nii", scans(count, 256, 256))
        seconds, peak = command("oct_despeckle", "denoise", source, folder / "out.nii")
        yield {"NIfTI": f"{count} x 256 x 256", "file GB": os.path.getsize(source) / 1e9, "s": seconds, "peak GB": peak}


def main() -> None:
    parts = {part.__name__: part for part in (api, peers, doors, formats, cohort, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            print_table(list(parts[name](Path(folder))))


if __name__ == "__main__":
    main()
