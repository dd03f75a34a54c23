"""One run of a study, as a worker does it, and the figures that it yields."""

import os
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from refpop.common.errors import InputError
from refpop.runners.config.newcomer_schema import NewcomerKeys
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config
from refpop.runners.newcomer import RESULTS, newcomer
from refpop.runners.report.corpora import mean_scores
from refpop.runners.report.terminal import Terminal
from refpop.runners.saved import Run
from refpop.runners.store.folder import RunFolder, read_json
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

    @property
    def finished(self) -> bool:
        return self.folder.results.exists() and all(
            (self.place_of(keys) / RESULTS).exists() for keys in self.newcomers
        )

    def place_in(self, study: Path) -> str:
        return self.folder.path.relative_to(study).as_posix()

    def place_of(self, keys: NewcomerKeys) -> Path:
        return keys.place_in(self.folder.path)

    def figures(self) -> dict[str, float]:
        """By metric. One that is undefined for this run is left out."""
        results = read_json(self.folder.results)
        test, language = results["test"], results["language"]
        figures = {
            "test_accuracy": test["accuracy"],
            "chance": results["chance"],
            "validation_accuracy": results["validation"]["accuracy"],
            "worst_pair_accuracy": min(pair["accuracy"] for pair in test["pairs"]),
            "trained_together_accuracy": test["trained_together_accuracy"],
            "never_met_accuracy": test["never_met_accuracy"],
            **{f"{name}_accuracy": accuracy for name, accuracy in test["controls"].items()},
            **{f"test_{name}": value for name, value in test.get("readings", {}).items()},
            "unconnected_pairs": len(test.get("unconnected_pairs", ())) or None,
            "best_step": results["best_step"],
            **dict(mean_scores(language)),
            **{f"{name}_baseline": value for name, value in mean_scores(language, "baseline")},
        }
        for key in ("accuracy", "concept_auc", "distinct_prototypes"):
            if known := [
                report[key] for report in results["encoders"].values() if report.get(key) is not None
            ]:
                figures[f"encoder_{key}"] = sum(known) / len(known)
        for keys in self.newcomers:
            joined = read_json(self.place_of(keys) / RESULTS)
            for prefix, course in (
                ("newcomer", joined["with_population"]),
                ("scratch", joined["from_scratch"]),
            ):
                figures[f"{prefix}_{keys.label}_accuracy"] = course["test_accuracy"]
                figures[f"{prefix}_{keys.label}_steps"] = course["steps_to_threshold"]
                figures[f"{prefix}_{keys.label}_reached"] = int(course["steps_to_threshold"] is not None)
        return {name: value for name, value in figures.items() if value is not None}


def do(job: Job) -> str | None:
    """Finish the job on one core, so that its figures are the same everywhere. Returns why it failed."""
    with _ONE_AT_A_TIME, threadpool_limits(1):
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
        try:
            config = validate(Config, job.config)
            run_population(config, job.folder, True, Terminal(quiet=True))
            run = Run(job.folder.path, config.data.path, config.device)
            for keys in job.newcomers:
                if not (job.place_of(keys) / RESULTS).exists():
                    newcomer(run, keys, job.place_of(keys))
        except (InputError, OSError) as error:
            return str(error)
        except Exception:  # users' parts may fail in any way, and the other runs must go on
            return traceback.format_exc().strip()
    return None
