"""refpop from Python or a notebook."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from refpop.common.errors import InputError
from refpop.runners.callbacks import Callback
from refpop.runners.config.listeners_schema import ListenersConfig, kind_of
from refpop.runners.config.reading import read_tree, validate, with_values
from refpop.runners.config.schema import Config, Setting
from refpop.runners.evaluate import evaluate
from refpop.runners.listeners import rehearse_listeners, run_listeners
from refpop.runners.ranks.launch import lead, only_on_rank_0
from refpop.runners.report.summaries import summarise_study
from refpop.runners.report.terminal import Terminal
from refpop.runners.saved import Run
from refpop.runners.saved_listeners import ListenersRun
from refpop.runners.shell import study_folder
from refpop.runners.store.folder import RunFolder
from refpop.runners.store.trust import check_trust_of_file, trust_sources
from refpop.runners.study.passing import as_typed
from refpop.runners.study.running import run_study
from refpop.runners.study.saved import StudyResults
from refpop.runners.study.schema import load_study
from refpop.runners.train import rehearse, run_population

__all__ = [
    "Callback",
    "InputError",
    "ListenersRun",
    "Run",
    "StudyResults",
    "check",
    "evaluate",
    "listeners",
    "study",
    "train",
]
Source = str | Path | Mapping[str, Any]
Changes = Mapping[str, Any] | None
S = TypeVar("S", bound=Setting)


def train(
    config: Source,
    changes: Changes = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    device: str | None = None,
    resume: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> Run:
    """`config` is a file or its keys, in which a part may be an object. `changes` set dotted keys.

    `trust` is for the config of a run from elsewhere, if it names parts of its own.
    """
    lead()
    checked = _config(Config, config, changes, _values(data, device), trust)
    folder = RunFolder.choose(Path(out) if out else None, _stem(config, "run"), resume)
    with closing(Terminal(quiet)) as terminal:
        run_population(checked, folder, resume, terminal)
    return Run(folder.path, checked.data.path, checked.device, trust=True)


def listeners(
    config: Source,
    changes: Changes = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    device: str | None = None,
    resume: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> ListenersRun:
    """The attribute game, with the arguments of `train`."""
    only_on_rank_0()
    checked = _config(ListenersConfig, config, changes, _values(data, device), trust)
    folder = RunFolder.choose(Path(out) if out else None, _stem(config, "listeners"), resume)
    with closing(Terminal(quiet)) as terminal:
        run_listeners(checked, folder, resume, terminal)
    return ListenersRun(folder.path, checked.data.path)


def study(
    config: Source,
    changes: Changes = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> StudyResults:
    """`config` is a study file or its keys. A change is to the study's own key, or else to every condition.

    Runs that fail give a warning, and an `InputError` if all do.
    """
    only_on_rank_0()
    source = as_typed(config)
    keys, conditions = load_study(source, (), as_typed(changes or {}) | _values(data, device))
    folder = study_folder(conditions, Path(out) if out else None, _stem(config, "study"), resume)
    with closing(Terminal(quiet)) as terminal:
        summarise_study(
            run_study(keys, conditions, folder, workers, cluster, terminal, resume).tables, terminal
        )
    results = StudyResults(folder)
    if failures := results.failures:
        (condition, seed), why = next(iter(failures.items()))
        line = f"{len(failures)} of the runs failed, first {condition}, seed {seed}: {why.splitlines()[-1]}"
        if len(failures) == len(results.manifest["runs"]):
            raise InputError(f"{line}; study.json in '{folder}' says more")
        warnings.warn(f"{line}; `failures` says more", stacklevel=2)
    return results


def check(
    config: Source, changes: Changes = None, *, data: str | Path | None = None, trust: bool = False
) -> None:
    """Raise an `InputError` that says what would stop `train` or `listeners`, such as a fault in a part."""
    kind: type[Setting] = kind_of(config if isinstance(config, Mapping) else read_tree(config))
    checked = _config(kind, config, changes, _values(data), trust)
    folder, terminal = RunFolder.fresh("check"), Terminal(quiet=True)
    if isinstance(checked, Config):
        rehearse(checked, folder, terminal)
    elif isinstance(checked, ListenersConfig):
        rehearse_listeners(checked, folder, terminal)


def _values(data: str | Path | None, device: str | None = None) -> dict[str, str]:
    return {key: str(value) for key, value in (("data.path", data), ("device", device)) if value}


def _stem(config: Source, otherwise: str) -> str:
    return otherwise if isinstance(config, Mapping) else Path(config).stem


def _config(kind: type[S], config: Source, changes: Changes, values: Mapping[str, str], trust: bool) -> S:
    if not isinstance(config, Mapping):
        check_trust_of_file(kind, Path(config), trust)
    tree = dict(config) if isinstance(config, Mapping) else read_tree(config)
    checked = validate(kind, with_values(tree, {**(changes or {}), **values}))
    if trust:
        trust_sources(checked)
    return checked
