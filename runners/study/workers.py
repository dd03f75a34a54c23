"""Where a study's jobs run: in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any

from refpop.common.errors import InputError
from refpop.runners.study.jobs import Job, do

Outcomes = Iterator[tuple[Job, str | None]]  # each with why it failed
CONNECTION_SECONDS = 10


def on_processes(jobs: Sequence[Job], workers: int) -> Outcomes:
    """A pool for each worker, so that one that is killed takes only its own job with it."""
    waiting, others = list(reversed(jobs)), set(multiprocessing.active_children())
    running: dict[Future[str | None], tuple[Job, ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = (
                    idle.pop()
                    if idle
                    else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)
                )
                job = waiting.pop()
                running[pool.submit(do, job)] = job, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                try:
                    failure = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    failure = "its process was killed, perhaps for lack of memory; try fewer --workers"
                yield job, failure
    finally:
        # Interrupted workers save a checkpoint and stop.
        for child in set(multiprocessing.active_children()) - others if running else ():
            with suppress(ProcessLookupError):
                os.kill(child.pid or os.getpid(), signal.SIGINT)
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown()


def _end_with_parent() -> None:
    """A worker that outlived a killed study would keep its run folder locked."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def cluster_at(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--cluster: Dask is not installed; install refpop with its cluster extra") from None
    try:
        client = Client(address, timeout=CONNECTION_SECONDS)
    except (OSError, ValueError):
        raise InputError(
            f"--cluster: no Dask scheduler answers at '{address}'; give its tcp://HOST:PORT"
        ) from None
    with client:
        yield client


def on_cluster(jobs: Sequence[Job], client: Any) -> Outcomes:
    """Dask hands a lost worker's job to another, which resumes it from its checkpoint."""
    from distributed import as_completed

    futures = {client.submit(do, job, pure=False, priority=-place): job for place, job in enumerate(jobs)}
    for future in as_completed(list(futures)):
        try:
            failure = future.result()
        except Exception as error:  # it killed several workers, or they could not import it
            failure = f"{type(error).__name__}: {error}"
        job = futures.pop(future)
        if not failure and not job.finished:
            failure = "its results are not visible here; put --out on a disk that the workers share"
        yield job, failure
