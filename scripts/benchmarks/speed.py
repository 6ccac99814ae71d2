"""Time and peak memory through each door, on simulated scans. Run it on an idle machine.

It needs the `benchmark` extra.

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
from classical import PEERS
from common import print_table, timed

from oct_despeckle import denoise, workflows
from oct_despeckle.arrays import Array
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.locations import BUNDLE_ROOT
from oct_despeckle.simulation.volumes import simulate

Rows = Iterator[dict[str, object]]
SIZES = {"one.png": 1, "small.nii": 32, "large.nii": 500}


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
        ((8, 512, 500), {"steps": 5, "eta": 1.0}),
        ((1, 512, 500), {"sampler": "ddpm"}),
    ]
    for shape, options in cases:
        ms = best_ms(partial(denoise, scans(*shape), **options), shape[0])
        yield {"`denoise`": " x ".join(map(str, shape)), "options": options or "", "ms a scan": round(ms)}


def peers(_: Path) -> Rows:
    (paper,), volume = workflows.build(["train", "paper"], ["network_def"]), scans(7).astype(np.float32)
    with torch.inference_mode():
        ms = best_ms(lambda: paper(torch.randn(1, 1, 512, 512), torch.tensor([46])))
    yield {"peer, on 512 x 500": "the paper's network, one pass", "ms a scan": round(ms)}
    for name, (peer, settings) in PEERS.items():
        setting = settings[len(settings) // 2]
        if name == "BM4D":  # it does every scan, and takes minutes, so a sixteenth of the volume stands for it
            ms = 16_000 * timed(partial(peer, volume[:, 192:320, :125], setting))[1] / len(volume)
        else:
            ms = best_ms(partial(peer, volume, setting))
        yield {"peer, on 512 x 500": name, "ms a scan": round(ms)}


def doors(folder: Path) -> Rows:
    png, small, large = (save(folder / name, scans(count).squeeze()) for name, count in SIZES.items())
    for index in range(300):
        save(folder / f"tree/{index}.nii", np.roll(scans(4, 128, 128), index, axis=2))
    bundle = ("monai.bundle", "run", "inference", "--config_file", "configs/inference.json")
    jobs = {
        "`--help`": ("--help",),
        "`denoise`, one PNG": ("denoise", png, folder / "a.png"),
        "`denoise`, 32 scans": ("denoise", small, folder / "a.nii"),
        "`denoise`, 500 scans": ("denoise", large, folder / "b.nii"),
        "`monai.bundle run inference`, 500 scans": (*bundle, "--dataset_dir", large, "--output_dir", folder / "c"),
        "`denoise`, 300 volumes of 4 x 128 x 128": ("denoise", folder / "tree", folder / "d"),
        "the same again, which only checks and reports": ("denoise", folder / "tree", folder / "d"),
        "`inspect`, those 300": ("inspect", folder / "tree"),
        "`preview`, 500 scans": ("preview", large, folder / "e.png"),
        "`evaluate`, one PNG": ("evaluate", png),
        "`evaluate`, 500 scans": ("evaluate", large),
        "`fuse`, 32 scans": ("fuse", small, folder / "f.nii"),
        "`train --steps 200`, 32 scans": ("train", small, folder / "g", "--steps", 200),
        "`train --steps 200`, 500 scans": ("train", large, folder / "h", "--steps", 200),
        "`export`, ONNX": ("export", folder / "i.onnx"),
    }
    for name, arguments in jobs.items():
        seconds, peak = command(*([] if arguments[0] == bundle[0] else ["oct_despeckle"]), *arguments)
        yield {"command, on scans of 512 x 500": name, "s": f"{seconds:.1f}", "peak GB": peak}


def formats(folder: Path) -> Rows:
    volume = Volume(scans(64), "sdw")
    for suffix in (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".dcm", ".npy", ".png"):
        paths = [folder / f"{index}{suffix}" for index in range(64 if suffix == ".png" else 1)]
        write, read = (best_ms(job, 64) for job in (partial(write_volume, paths, volume), partial(read_volumes, paths)))
        yield {"64 x 512 x 500": suffix, "read, ms a scan": read, "write, ms a scan": write}


def cohort(folder: Path) -> Rows:
    """The whole command, from starting Python to the report, beside `denoise` on a volume in memory."""
    volume = scans(128)
    for count, suffix in ((5, ".nii.gz"), (40, ".nii.gz"), (40, ".png")):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            source = Path(name, "in")
            for index in range(count):
                names = [f"{index}/{scan}" for scan in range(len(volume))] if suffix == ".png" else [index]
                write_volume([source / f"{n}{suffix}" for n in names], Volume(np.roll(volume, index, axis=2), "sdw"))
            memory = best_ms(partial(denoise, volume), len(volume))
            seconds, peak = command("oct_despeckle", "denoise", source, Path(name, "out"))
        ms = 1000 * seconds / (len(volume) * count)
        row = {"volumes of 128 x 512 x 500": f"{count}, as {suffix}", "ms a scan": ms, "in memory": memory}
        yield row | {"ratio": ms / memory, "peak GB": peak}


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
