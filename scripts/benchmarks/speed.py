"""Time and peak memory through each door, on simulated scans. Run it on an idle machine.

`peers` needs the `benchmark` extra. `gpu` runs only if it is named.

python scripts/benchmarks/speed.py [ratios] [api] [peers] [doors] [formats] [long] [gpu] [--quick]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from common import print_table, timed
from PIL import Image

from oct_despeckle import denoise, workflows
from oct_despeckle.arrays import Array
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.inference import preparation
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.inference.restoring import Outputs
from oct_despeckle.intensity.scale import Scale
from oct_despeckle.locations import BUNDLE_ROOT, SHIPPED_MODEL
from oct_despeckle.simulation.volumes import simulate

Rows = Iterator[dict[str, object]]
SIZES = {"one.png": 1, "small.nii": 32, "large.nii": 500}
#: As in public collections of loose scans.
MIXED_SHAPES = ((496, 512), (496, 768), (512, 512), (496, 512), (496, 1024), (496, 384))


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


def _papers_ms() -> float:
    (paper,) = workflows.build(["train", "paper"], ["network_def"])
    with torch.inference_mode():
        return best_ms(lambda: paper(torch.randn(1, 1, 512, 512), torch.tensor([46])))


def peers(_: Path) -> Rows:
    from classical import PEERS

    volume = scans(7).astype(np.float32)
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


def _loose_files(folder: Path, count: int, shapes: Sequence[tuple[int, int]]) -> int:
    """JPEGs of these sizes in turn, named so that no two belong to a volume. Returns their pixels."""
    folder.mkdir()
    source, pixels = scans(16, *np.max(shapes, axis=0).tolist()), 0
    for index, (rows, columns) in zip(range(count), cycle(shapes)):
        name = f"{index:05}".translate(str.maketrans("0123456789", "abcdefghij"))
        Image.fromarray(np.roll(source[index % 16, :rows, :columns], index // 16, 1)).save(
            folder / f"{name}.jpg", quality=90
        )
        pixels += rows * columns
    return pixels


def _cohort(folder: Path, count: int, volume: Array, suffix: str) -> int:
    """Volumes as a file or a folder each. Returns their pixels."""
    for index in range(count):
        names = [f"{index}/{scan}" for scan in range(len(volume))] if suffix == ".png" else [index]
        write_volume([folder / f"{name}{suffix}" for name in names], Volume(np.roll(volume, index, axis=2), "sdw"))
    return count * volume.size


def _despeckle(source: Path) -> tuple[float, float]:
    return command("oct_despeckle", "denoise", source, source.with_name(f"out-{source.name}"))


def ratios(folder: Path, quick: bool = False) -> Rows:
    """Each way in, beside the same pixels as one array. A command is timed from starting Python to its report."""
    volume, share = scans(32 if quick else 128), 10 if quick else 1
    array_ms = best_ms(partial(denoise, volume), len(volume))
    start_up, _ = _despeckle(save(folder / "one.png", scans(1, 128, 128)[0]))

    def row(work: str, ratio: float, less_start_up: float | str = "") -> dict[str, object]:
        return {f"{array_ms:.1f} ms a scan in memory": work, "ratio": ratio, "less starting up": less_start_up}

    def command_row(work: str, source: Path, pixels: int) -> dict[str, object]:
        seconds, in_memory = _despeckle(source)[0], array_ms / 1000 * pixels / volume[0].size
        return row(work, seconds / in_memory, (seconds - start_up) / in_memory)

    yield row("The paper's network, one pass", _papers_ms() / array_ms)
    yield row("One `denoise` call for each scan", best_ms(lambda: [*map(denoise, volume[:32])], 32) / array_ms)
    pixels = _loose_files(folder / "loose", 2000 // share, MIXED_SHAPES)
    yield command_row(f"{2000 // share:,} loose JPEGs of mixed sizes", folder / "loose", pixels)
    for suffix, kind in ((".png", "folders of PNGs"), (".nii.gz", "compressed NIfTI volumes")):
        pixels = _cohort(folder / suffix[1:4], 40 // share, volume, suffix)
        yield command_row(f"{40 // share} {kind}, of {len(volume)} scans", folder / suffix[1:4], pixels)

    counts = few, many = 2000 // share, 20_000 // share
    for count in counts:
        _loose_files(folder / str(count), count, [(128, 96)])
    (few_s, few_gb), (many_s, many_gb) = (_despeckle(folder / str(count)) for count in counts)
    growth = f"{many:,} small loose files against {few:,}"
    yield row(
        f"{growth}: time a file", many_s / few_s * few / many, (many_s - start_up) / (few_s - start_up) * few / many
    )
    yield row(f"{growth}: peak memory", many_gb / few_gb)


def long(folder: Path) -> Rows:
    for count in (500, 5000):
        source = save(folder / "long.nii", scans(count, 256, 256))
        seconds, peak = command("oct_despeckle", "denoise", source, folder / "out.nii")
        yield {"NIfTI": f"{count} x 256 x 256", "file GB": os.path.getsize(source) / 1e9, "s": seconds, "peak GB": peak}


def _gpu_seconds(job: Callable[[], object]) -> float:
    """The best of three, after a first run that sets the card up for these shapes."""

    def finished() -> None:
        job()
        torch.cuda.synchronize()

    return min([timed(finished)[1] for _ in range(4)][1:])


def gpu(_: Path) -> Rows:
    """Volumes in memory, from the call to its result. Arrays are on the host."""
    volume = scans(512)
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "512 scans, uint8 array": (volume, {}),
        "512 scans, uint8 tensor on the GPU": (torch.from_numpy(volume).cuda(), {}),
        "512 scans, with uncertainty": (volume, {"uncertainty": True}),
        "512 scans, `context=False`": (volume, {"context": False}),
        "256 scans, linear float32 array": (10 ** (volume[:256] / np.float32(60)), {"scale": "linear"}),
        "128 scans, uint8 array": (volume[:128], {}),
        "One scan": (volume[:1], {}),
    }
    for name, (data, options) in cases.items():
        torch.cuda.reset_peak_memory_stats()
        rate = round(len(data) / _gpu_seconds(partial(denoise, data, device="cuda", **options)))
        peak = torch.cuda.max_memory_allocated() / 1e9
        yield {f"512 x 500 on {torch.cuda.get_device_name()}": name, "scans a second": rate, "peak GB": peak}


def gpu_stages(_: Path) -> Rows:
    """Where a volume's time goes. The host waits for the GPU after each stage, so here the two do not overlap."""
    volume, network = scans(512), type(load_model(SHIPPED_MODEL).network)
    stages = {
        "Fitting the scale": (DespeckleInferer, "fit_scale"),
        "Uploading": (preparation, "upload"),
        "Finding fill": (preparation.Measured, "of"),
        "Scaling": (Scale, "to_unit_batch"),
        "Aligning": (preparation.Neighbourhood, "__init__"),
        "Stacking": (preparation.Neighbourhood, "stack"),
        "The network's `weigh`": (network, "weigh"),
        "The network's `estimate`": (network, "estimate"),
        "Restoring": (Scale, "restore_batch"),
        "Downloading": (Outputs, "send"),
        "Storing": (Outputs, "receive"),
    }
    seconds = {name: np.zeros(2) for name in stages}

    def watched(name: str, step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            torch.cuda.synchronize()
            result, on_host = timed(partial(step, *arguments, **options))
            seconds[name] += on_host, on_host + timed(torch.cuda.synchronize)[1]
            return result

        return run

    denoise(volume, device="cuda")
    with ExitStack() as stack:
        for name, (owner, step) in stages.items():
            stack.enter_context(patch.object(owner, step, watched(name, getattr(owner, step))))
        seconds["The whole call"] = np.full(2, timed(partial(denoise, volume, device="cuda"))[1])
    for name, (on_host, in_all) in seconds.items():
        host, total = (round(1e6 * time / len(volume)) for time in (on_host, in_all))
        yield {"Stage, of 512 scans": name, "µs a scan": total, "of which the host is busy or waits within it": host}


def main() -> None:
    parts: dict[str, Callable[[Path], Rows]] = {
        part.__name__: part for part in (ratios, api, peers, doors, formats, long)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, "gpu"], help="default: all but gpu")
    parser.add_argument("--quick", action="store_true", help="only the ratios, on a tenth of the files")
    arguments = parser.parse_args()
    chosen = [parts[name] for name in arguments.parts or parts if name != "gpu"]
    if "gpu" in arguments.parts:
        if not torch.cuda.is_available():
            parser.error("gpu needs a CUDA device")
        chosen += [gpu, gpu_stages]
    if arguments.quick:
        chosen = [partial(ratios, quick=True)]
    for part in chosen:
        with tempfile.TemporaryDirectory() as folder:
            print_table(list(part(Path(folder))))


if __name__ == "__main__":
    main()
