"""Open a study's folder from Python."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refpop.common.errors import InputError, suggest, worded
from refpop.metrics import estimate
from refpop.runners.config.listeners_schema import ListenersConfig, kind_of
from refpop.runners.config.reading import load_config, read_tree
from refpop.runners.config.schema import Setting
from refpop.runners.frames import curve_rows, frame, message_rows, pair_rows
from refpop.runners.newcomer import RESULTS
from refpop.runners.saved import Run
from refpop.runners.saved_listeners import ListenersRun, reward_rows
from refpop.runners.store.folder import RunFolder, read_json
from refpop.runners.study.columns import differing
from refpop.runners.study.figures import figures_of
from refpop.runners.study.schema import MANIFEST

if TYPE_CHECKING:
    from pandas import DataFrame

Record = dict[str, Any]  # one run, as `study.json` lists it


class StudyResults:
    """A study's finished runs. Every DataFrame begins with `condition` and a column for each varied key.

    `data` says where the images are, if they have moved. `trust` is as for `Run`.
    """

    def __init__(self, path: str | Path, data: str | Path | None = None, *, trust: bool = False) -> None:
        self.path, self._data, self._trust = Path(path).expanduser().absolute(), data, trust
        if not (self.path / MANIFEST).exists():
            raise InputError(f"'{self.path}' has no {MANIFEST}; give the folder of a study")
        self.manifest = read_json(self.path / MANIFEST)
        set_aside = self.path.parent.name == "earlier" and not (self.path / "runs").exists()
        self._root = self.path.parent.parent if set_aside else self.path
        self._finished = [run for run in self.manifest["runs"] if self._folder(run).results.exists()]
        files = {run["condition"]: self._folder(run).config for run in self._finished}
        self._listeners = kind_of(*map(read_tree, list(files.values())[:1])) is ListenersConfig
        self._columns = self.manifest.get("conditions", {})
        if files and not self._columns:
            kind: type[Setting] = kind_of(read_tree(next(iter(files.values()))))
            self._columns = differing({name: load_config(kind, file) for name, file in files.items()})

    def __repr__(self) -> str:
        return f"<study in {self.path}: {len(self._finished)} of {len(self.manifest['runs'])} runs finished>"

    @property
    def failures(self) -> dict[tuple[str, int], str]:
        """Why runs failed, by condition and seed."""
        runs = self.manifest["runs"]
        return {(run["condition"], run["seed"]): worded(run["failure"]) for run in runs if run["failure"]}

    def run(self, condition: str, seed: int) -> Run | ListenersRun:
        runs = {run["seed"]: run for run in self.manifest["runs"] if run["condition"] == str(condition)}
        if not runs:
            names = {run["condition"] for run in self.manifest["runs"]}
            raise InputError(f"the study has no condition '{condition}'; {suggest(str(condition), names)}")
        if seed not in runs:
            raise InputError(f"the study has no seed {seed}; choose from {', '.join(map(str, runs))}")
        return self._opened(runs[seed])

    def runs(self) -> "DataFrame":
        """A row for each run, and a column for each metric."""
        return self._frame(lambda run: [self._figures(run)])

    def summary(self) -> "DataFrame":
        """A row for each condition and `metric`: its `mean` over `n` seeds, and the 95% interval."""
        values: dict[tuple[str, str], list[float]] = {}
        never = set()
        for run in self._finished:
            for metric, value in self._figures(run).items():
                values.setdefault((run["condition"], metric), []).append(value)
                if metric.endswith("_reached") and not value:  # a mean over the other seeds would flatter
                    never.add((run["condition"], metric.removesuffix("_reached") + "_steps"))
        rows = []
        for (condition, metric), sample in values.items():
            mean, margin, count = estimate(sample)
            mean, margin = (
                math.nan if (condition, metric) in never else mean,
                math.nan if margin is None else margin,
            )
            interval = {"mean": mean, "low": mean - margin, "high": mean + margin, "n": count}
            rows.append(self._keys(condition) | {"metric": metric} | interval)
        return frame(rows, ["condition", "metric", "mean", "low", "high", "n"])

    def pairs(self) -> "DataFrame":
        """A row for each pair of each run, with its test `accuracy`."""
        if self._listeners:
            raise InputError("the attribute game has policies and no pairs; use rewards()")
        return self._frame(lambda run: pair_rows(read_json(self._folder(run).results)))

    def rewards(self) -> "DataFrame":
        """For the attribute game: a row for each run, policy, split and number of practice games."""
        if self._finished and not self._listeners:
            raise InputError("only the attribute game has rewards by policy; use pairs()")
        return self._frame(lambda run: reward_rows(read_json(self._folder(run).results)))

    def curves(self) -> "DataFrame":
        """A row for each run and logged `step`, and a column for each TensorBoard tag."""
        return self._frame(lambda run: curve_rows(self._folder(run)))

    def messages(self, split: str = "test") -> "DataFrame":
        """Every run's `messages`. This needs the images."""

        def rows(run: Record) -> list[dict[str, Any]]:
            opened = self._opened(run)
            return message_rows(opened, split) if isinstance(opened, Run) else opened.message_rows(split)

        return self._frame(rows)

    def _frame(self, rows_of: Callable[[Record], Iterable[dict[str, Any]]]) -> "DataFrame":
        rows = (
            self._keys(run["condition"]) | {"seed": run["seed"]} | row
            for run in self._finished
            for row in rows_of(run)
        )
        return frame(rows, ["condition", "seed"])

    def _keys(self, condition: str) -> dict[str, Any]:
        return {"condition": condition, **self._columns.get(condition, {})}

    def _folder(self, run: Record) -> RunFolder:
        return RunFolder(self._root / run["folder"])

    def _opened(self, run: Record) -> Run | ListenersRun:
        path = self._folder(run).path
        return ListenersRun(path, self._data) if self._listeners else Run(path, self._data, trust=self._trust)

    def _figures(self, run: Record) -> dict[str, float]:
        folder = self._folder(run)
        if "newcomers" in run:
            files = {label: self._root / file for label, file in run["newcomers"].items()}
        else:  # format 1 did not list them
            found = sorted(folder.path.glob(f"newcomers/*/{RESULTS}"))
            files = {file.parent.name.rpartition("-")[0]: file for file in found}
        return figures_of(folder, {label: file for label, file in files.items() if file.exists()})
