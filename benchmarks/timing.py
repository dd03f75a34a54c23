"""Time rivals side by side, so that a busy moment slows them all."""

import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from refpop.agents.hardware import Hardware

Figures = dict[str, Any]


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


def report(jobs: Mapping[str, Callable[[], Figures]], out: Path | None) -> None:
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
