"""Python threads that each keep to one core.

Small tensors gain little from torch's own threads, which also wait on each other whenever one is held up.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
# They share one interpreter, so more would only queue for it.
MOST_THREADS = 4


def thread_count() -> int:
    return min(torch.get_num_threads(), MOST_THREADS)


def on_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """In order. The work must not use torch's global generator, unless there is one item."""
    if torch.get_num_threads() == 1:
        return list(map(work, items))
    started = [_pool(thread_count(), os.getpid()).submit(work, item) for item in items]
    wait(started)
    return [each.result() for each in started]


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own."""
    pool, together, before = ThreadPoolExecutor(count, "refpop"), Barrier(count), torch.get_num_threads()

    def start(_: int) -> None:
        torch.get_num_threads()  # or the thread's first operation would bring back the process's number
        torch.set_num_threads(1)
        together.wait()

    list(pool.map(start, range(count)))
    torch.set_num_threads(before)
    return pool
