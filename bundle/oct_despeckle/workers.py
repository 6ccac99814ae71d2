"""Several batches at once. Aligning scans uses one core, so a single worker would leave the others waiting."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

#: More workers than this only queue for the interpreter's lock.
MOST_WORKERS = 4
#: Each worker holds a network's activations or a scan's atlases, so together they take on no more pixels than this.
MOST_PIXELS_AT_ONCE = 8_000_000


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
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))
    try:
        yield from pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
