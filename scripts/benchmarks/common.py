"""What the benchmarks share."""

import time
from collections.abc import Callable, Sequence

from oct_despeckle.arrays import Array
from oct_despeckle.evaluation import metrics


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
