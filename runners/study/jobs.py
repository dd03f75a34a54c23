"""One run of a study, as a worker does it, and the figures that it yields."""

import os
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from refpop.common.errors import InputError, naming_flags
from refpop.runners.config.listeners_schema import ListenersConfig, kind_of
from refpop.runners.config.newcomer_schema import NewcomerKeys
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config
from refpop.runners.listeners import run_listeners
from refpop.runners.newcomer import RESULTS, newcomer
from refpop.runners.report.terminal import Terminal
from refpop.runners.saved import Run
from refpop.runners.store.folder import RunFolder
from refpop.runners.study.figures import figures_of
from refpop.runners.study.passing import unpack
from refpop.runners.train import run_population

# Building a module borrows torch's global generator, so a worker with several threads takes turns.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Job:
    condition: str
    seed: int
    config: dict[str, Any]
    folder: RunFolder
    newcomers: tuple[NewcomerKeys, ...]
    games: str = ""  # equal for jobs that are tested on the same games
    parts: Mapping[str, bytes] = field(default_factory=dict)  # those that a worker could not import
    pictures: bool = False

    @property
    def finished(self) -> bool:
        return self.folder.results.exists() and all(file.exists() for file in self.newcomer_files.values())

    @property
    def newcomer_files(self) -> dict[str, Path]:
        return {keys.label: keys.place_in(self.folder.path) / RESULTS for keys in self.newcomers}

    def figures(self) -> dict[str, float]:
        return figures_of(self.folder, self.newcomer_files)


def do(job: Job) -> str | None:
    """Finish the job on one core, so that its figures are the same everywhere. Returns why it failed."""
    with _ONE_AT_A_TIME, threadpool_limits(1), naming_flags():
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
        try:
            _finish(job)
        except (InputError, OSError) as error:
            return str(error)
        except Exception:  # users' parts may fail in any way, and the other runs must go on
            return traceback.format_exc().strip()
    return None


def _finish(job: Job) -> None:
    unpack(job.parts)
    if kind_of(job.config) is ListenersConfig:
        run_listeners(validate(ListenersConfig, job.config), job.folder, True, Terminal(quiet=True))
        return
    config = validate(Config, job.config)
    run_population(config, job.folder, True, Terminal(quiet=True), job.pictures)
    for keys in job.newcomers:
        if not (file := job.newcomer_files[keys.label]).exists():
            newcomer(Run(job.folder.path, config.data.path, config.device), keys, file.parent)
