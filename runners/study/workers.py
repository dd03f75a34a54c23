"""Where a study's jobs run: in local processes, or on a Dask cluster."""

import _thread
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing import connection
from types import ModuleType
from typing import Any

import torch

from refpop.common.cores import cores
from refpop.common.errors import InputError
from refpop.runners.interrupts import handle_signals, interruptible, stop_if_asked, stopping_when
from refpop.runners.study.jobs import Job, do
from refpop.runners.study.launching import launcher, set_environment

Outcomes = Iterator[tuple[Job, str | None]]  # each with why it failed
CONNECTION_SECONDS = 10
# One can use the GPU while the other prepares its step. More would mostly share out its memory.
WORKERS_PER_GPU = 2
NICENESS = 5  # so that a single run beside a study gets three quarters of each core
STOPPED = "it was stopped; start the study again to continue it"
_TOLD_TO_STOP = threading.Event()


def default_workers(jobs: Sequence[Job], room: int) -> int:
    """One for each core, as far as `room` in memory and the GPUs allow."""
    gpus = {gpu for job in jobs for gpu in _gpus_for(job)}
    return min(cores(), room, WORKERS_PER_GPU * len(gpus) or room)


def _gpus_for(job: Job) -> list[str]:
    device = job.config["device"]
    if device in ("auto", "cuda") and (count := torch.cuda.device_count()):
        return [f"cuda:{index}" for index in range(count)]
    if device == "auto":
        return ["mps"] * torch.mps.device_count()
    return [device] * (device != "cpu")


def on_its_gpu(job: Job, worker: int) -> Job:
    """Workers take the GPUs in turn, and each keeps to its own."""
    gpus = _gpus_for(job)
    return replace(job, config=job.config | {"device": gpus[worker % len(gpus)]}) if len(gpus) > 1 else job


def on_processes(jobs: Sequence[Job], workers: int) -> Outcomes:
    """A pool for each worker, so that one that is killed takes only its own job with it."""
    waiting, idle = list(reversed(jobs)), list(reversed(range(workers)))
    running: dict[Future[str | None], tuple[Job, int]] = {}
    pools: dict[int, ProcessPoolExecutor] = {}
    context = launcher(on_gpu=any(map(_gpus_for, jobs)))
    listening, speaking = context.Pipe(duplex=False)
    try:
        while waiting or running:
            while waiting and idle:
                job, worker = waiting.pop(), idle.pop()
                if worker not in pools:
                    pools[worker] = ProcessPoolExecutor(
                        1, context, _start_worker, (listening, dict(os.environ))
                    )
                with _without_main():
                    running[pools[worker].submit(_do_until_told, on_its_gpu(job, worker))] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    failure = "its process was killed, perhaps for lack of memory; try fewer --workers"
                    pools.pop(worker).shutdown()
                idle.append(worker)
                yield job, failure
    finally:
        speaking.close()  # workers that are busy save a checkpoint and stop
        for pool in pools.values():
            pool.shutdown()
        listening.close()


@contextmanager
def _without_main() -> Iterator[None]:
    """A spawned process runs its parent's script again, unless it finds none. Jobs carry their parts."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _start_worker(listening: connection.Connection, variables: Mapping[str, str]) -> None:
    def watch() -> None:
        """The parent closes a pipe to say stop, since on Windows a signal would end a worker on the spot."""
        connection.wait([listening])
        _TOLD_TO_STOP.set()
        _thread.interrupt_main()
        # A worker that outlived a killed study would keep its run folder locked.
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    set_environment(variables)  # a forked worker has those from before the first study
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    handle_signals(lambda *_: None)  # between jobs there is nothing to stop
    threading.Thread(target=watch, daemon=True).start()


def _do_until_told(job: Job) -> str | None:
    return _do_until(_TOLD_TO_STOP.is_set, job)


def _do_until_cancelled(job: Job) -> str | None:
    """Dask cannot interrupt a task. It marks it as cancelled, when its client says so or is gone."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return _do_until(lambda: task.state == "cancelled", job)


def _do_until(asked: Callable[[], bool], job: Job) -> str | None:
    try:
        with interruptible(), stopping_when(asked):
            stop_if_asked()
            return do(job)
    except KeyboardInterrupt:
        return STOPPED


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

    futures = {
        client.submit(_do_until_cancelled, job, pure=False, priority=-index): job
        for index, job in enumerate(jobs)
    }
    try:
        for future in as_completed(list(futures)):
            try:
                failure = future.result()
            except Exception as error:  # it killed several workers, or they could not import it
                failure = f"{type(error).__name__}: {error}"
            job = futures.pop(future)
            if not failure and not job.finished:
                failure = "its results are not visible here; put --out on a disk that the workers share"
            yield job, failure
    finally:
        if futures:
            client.cancel(list(futures))
