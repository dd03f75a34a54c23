"""Time rivals side by side, so that a busy moment slows them all."""

import argparse
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from refpop.common.hardware import Hardware

Figures = dict[str, Any]
Jobs = Mapping[str, Callable[[], Figures]]


def interleave(
    rivals: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1, warm_up: int = 1
) -> dict[str, list[float]]:
    """Seconds for one call of each rival, in each round."""
    for work in rivals.values():
        for _ in range(warm_up):
            work()
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            began = now()
            for _ in range(calls):
                work()
            seconds[name].append((now() - began) / calls)
    return seconds


def now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def compare(ours: Sequence[float], peer: Sequence[float] | None) -> Figures:
    """Median seconds, how many times faster ours is, and the least and most seconds of each."""
    figures: Figures = {"ours": statistics.median(ours), "peer": None, "ratio": None}
    figures["ours_spread"] = [min(ours), max(ours)]
    if peer:
        figures["peer"] = statistics.median(peer)
        figures["ratio"] = figures["peer"] / figures["ours"]
        figures["peer_spread"] = [min(peer), max(peer)]
    return figures


def in_processes(work: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> dict[tuple[Any, ...], Any]:
    """For runs that are not timed: one core each."""
    with ProcessPoolExecutor(None, get_context("spawn"), torch.set_num_threads, (1,)) as processes:
        started = {case: processes.submit(work, *case) for case in cases}
    return {case: future.result() for case, future in started.items()}


def needs_photographs(job: Callable[[Path], Figures], data: Path | None) -> Callable[[], Figures]:
    skipped = {"ours": None, "peer": None, "ratio": None, "skipped": "needs --data with CUB-200-2011"}
    return lambda: job(data) if data else skipped


def main(
    usage: str, make_jobs: Callable[[argparse.Namespace], Jobs], *peers: str, repeats: bool = False
) -> None:
    """The command line of every benchmark script. `peers` name the options that take rivals' checkouts."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    for peer in peers:
        parser.add_argument(peer, type=Path, metavar="PATH", help="a checkout to time beside refpop")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("REFPOP_CUB"), help="default: $REFPOP_CUB"
    )
    parser.add_argument("--json", type=Path, metavar="OUT", help="where to write the figures")
    parser.add_argument("--only", nargs="+", metavar="KEY", help="run just these")
    if repeats:
        parser.add_argument(
            "--repeats",
            type=int,
            choices=range(1, 100),
            default=1,
            metavar="N",
            help="turns of each whole job",
        )
    given = parser.parse_args()
    jobs = make_jobs(given)
    for key in set(given.only or ()) - jobs.keys():
        parser.error(f"--only: '{key}' is unknown; choose from {', '.join(jobs)}")
    report({key: jobs[key] for key in given.only or jobs}, given.json)


def report(jobs: Jobs, out: Path | None) -> None:
    """Run each job, print its figures, and keep the JSON file up to date."""
    hardware = Hardware.choose()
    results = {
        "machine": {
            "processor": platform.machine(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "device": str(hardware.device),
            "bf16": hardware.bf16,
            "torch": torch.__version__,
        }
    }
    for key, job in jobs.items():
        results[key] = job()
        print(
            key,
            json.loads(json.dumps(results[key]), parse_float=lambda text: float(f"{float(text):.4g}")),
            flush=True,
        )
        if out:
            out.write_text(json.dumps(results, indent=1))
