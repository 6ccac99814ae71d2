"""What the benchmarks share."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from oct_despeckle.arrays import Array
from oct_despeckle.evaluation import metrics

#: A Duke case's five frames and its average: as the authors' download names them, and as numbered PNGs.
DUKE_LAYOUTS = (
    ("1.tif", "2.tif", "test.tif", "3.tif", "4.tif", "average.tif"),
    (*(f"frames/{number}.png" for number in range(1, 6)), "average.png"),
)


def duke_cases(folder: Path) -> list[tuple[Array, Array]]:
    """Each case's five frames, and the average that is the middle one's reference."""
    cases = [
        np.stack([np.asarray(Image.open(average.parent / name).convert("L")) for name in names])
        for names in DUKE_LAYOUTS
        for average in sorted(folder.glob(f"*/{names[-1]}"))
    ]
    if not cases:
        raise SystemExit(f"{folder}: no cases with an average.tif or average.png")
    return [(case[:-1], case[-1].astype(float)) for case in cases]


def psnr(image: Array, truth: Array) -> float:
    return metrics.psnr(image.astype(float), truth, 255)


def timed[Result](job: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def print_table(rows: Sequence[dict[str, object]]) -> None:
    """As Markdown."""
    cells = [list(rows[0]), ["---"] * len(rows[0])]
    cells += [[f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
    print(*("| " + " | ".join(line) + " |" for line in cells), sep="\n", end="\n\n", flush=True)
