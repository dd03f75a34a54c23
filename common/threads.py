"""Python threads that each keep to one core.

Small tensors gain little from torch's own threads, which also wait on each other whenever one is held up.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Barrier, Event
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
# They share one interpreter, so more would only queue for it.
MOST_THREADS = 4
_ABANDONED: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def thread_count() -> int:
    return min(torch.get_num_threads(), MOST_THREADS)


def on_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """In order. The work must not use torch's global generator, unless there is one item."""
    if torch.get_num_threads() == 1:
        return list(map(work, items))
    started = [_pool(thread_count(), os.getpid()).submit(work, item) for item in items]
    wait(started)
    return [each.result() for each in started]


def streamed(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, on every core, for long work that is mostly large tensors. It draws only a few items ahead.

    After an error or an interrupt, work that has begun ends at its next `stop_if_abandoned`.
    """
    if (count := torch.get_num_threads()) == 1:
        yield from map(work, items)
        return
    pool, abandoned = _pool(count, os.getpid()), Event()
    started: deque[Future[R]] = deque()

    def attempt(item: T) -> R:
        _ABANDONED.set(abandoned)
        stop_if_abandoned()
        return work(item)

    try:
        for item in items:
            started.append(pool.submit(copy_context().run, attempt, item))
            if len(started) > 4 * count:
                yield started[0].result()
                started.popleft()
        while started:
            yield started[0].result()
            started.popleft()
    finally:
        abandoned.set()
        wait(started)


def stop_if_abandoned() -> None:
    if (abandoned := _ABANDONED.get()) and abandoned.is_set():
        raise CancelledError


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
