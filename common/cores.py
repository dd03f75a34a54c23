"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Those that a container or a job scheduler allows, or fewer if OMP_NUM_THREADS says so."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += _variable("OMP_NUM_THREADS") + _slurm_cores()
    for group in _cgroups("cpu"):
        match _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        ):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def memory_limit() -> int:
    """In bytes: the machine's memory, or less if a container or a job scheduler says so."""
    import psutil

    megabytes = _variable("SLURM_MEM_PER_NODE") or [
        each * count for each in _variable("SLURM_MEM_PER_CPU") for count in _slurm_cores()
    ]
    limits = [int(psutil.virtual_memory().total), *(amount * 2**20 for amount in megabytes)]
    for group in _cgroups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def _slurm_cores() -> list[int]:
    return _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")


def _variable(name: str) -> list[int]:
    return _limits(os.environ.get(name, ""))


def _numbers(*files: Path) -> list[int]:
    return [number for file in files for number in _limits(_read(file))]


def _limits(text: str) -> list[int]:
    """`max`, -1 and 0 all stand for no limit."""
    return [int(word) for word in text.split() if word.isdecimal() and int(word)]


def _cgroups(controller: str) -> Iterator[Path]:
    """Our control group and those above it, whose limits hold too. Version 2 names no controllers."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (CGROUPS / (controllers and controller) / each for each in (group, *group.parents))


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""
