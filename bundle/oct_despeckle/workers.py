"""Several batches at once. Most steps on one scan are too small to share out, so cores take a batch each."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch

#: More workers than this only queue for the interpreter's lock.
MOST_WORKERS = 4
#: Each worker holds a network's activations or a scan's atlases, so together they take on no more pixels than this.
MOST_PIXELS_AT_ONCE = 8_000_000
#: A step on this many numbers stays in a CPU's cache, and is long enough to be worth starting.
VALUES_IN_A_CACHE = 1_100_000


def count_workers(batches: int, pixels_in_a_batch: int) -> int:
    return max(1, min(torch.get_num_threads(), MOST_WORKERS, batches // 2, MOST_PIXELS_AT_ONCE // pixels_in_a_batch))


@cache
def _keep_forks_to_one_thread() -> None:
    """A forked process inherits OpenMP's pool without its threads, and would wait for them for ever."""
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def in_parallel[Batch, Result](
    work: Callable[[Batch], Result], batches: Sequence[Batch], workers: int
) -> Iterator[Result]:
    """The results in order. The workers divide torch's threads between them."""
    _keep_forks_to_one_thread()
    if workers == 1:
        yield from map(work, batches)
        return
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(max(1, threads // workers),))
    try:
        yield from pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Crew:
    """Does a job on tensors in parts of about so many `values`, which so many `workers` share."""

    workers: int = 1
    values: int = VALUES_IN_A_CACHE

    def parts(self, count: int, values_in_each: int) -> list[slice]:
        step = max(1, self.values // values_in_each)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def each[Result](self, work: Callable[[slice], Result], count: int, values_in_each: int) -> list[Result]:
        """`work` for each part of `count` things."""
        parts = self.parts(count, values_in_each)
        return list(in_parallel(torch.inference_mode()(work), parts, max(1, min(self.workers, len(parts)))))
