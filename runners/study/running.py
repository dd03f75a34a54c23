"""`refpop study`, from top to bottom: plan the runs, do those that are not done, and write the tables."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from refpop.common.cache import hash_file
from refpop.common.errors import InputError, worded
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.own_parts import remember
from refpop.runners.report.curve_figures import Curve, learning_curves
from refpop.runners.report.figures import save_for_print
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.folder import (
    RunFolder,
    hold,
    read_curve,
    read_json,
    write_atomically,
    write_json,
)
from refpop.runners.study.columns import columns_of
from refpop.runners.study.figures import rewards_by_split, why_undefined
from refpop.runners.study.jobs import Job
from refpop.runners.study.planning import plan, rehearse
from refpop.runners.study.schema import MANIFEST, Condition, Study, load_study
from refpop.runners.study.tables import Table, long_csv, tables
from refpop.runners.study.workers import cluster_at, default_workers, on_cluster, on_processes

RESULTS = ("results.csv", "results.md", "results.tex", "curves.pdf", "curves.png")
Panels = dict[str, dict[str, list[Curve]]]


@dataclass(frozen=True)
class Outcome:
    tables: list[Table]
    failures: dict[tuple[str, int], str]


def run_study(
    study: Study,
    conditions: Sequence[Condition],
    out: Path,
    workers: int | None,
    cluster: str | None,
    terminal: Terminal,
    resume: bool = False,
) -> Outcome:
    """With `resume`, the runs that were begun in `out` are kept, even if the code has changed since."""
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError("--workers: should be a whole number, 1 or more")
    if workers and cluster:
        raise InputError("--workers and --cluster exclude each other; a cluster has its own workers")
    configs = {condition.name: condition.config(study.seeds[0]) for condition in conditions}
    for config in configs.values():  # a cluster's workers may have another home
        remember(config)
    out = out.expanduser().absolute()
    if out.is_file() or (
        not (out / MANIFEST).exists() and any(not p.name.startswith(".") for p in out.glob("*"))
    ):
        raise InputError(f"--out: '{out}' is in use for something else than a study; name a new folder")
    with ExitStack() as stack:
        client = cluster and stack.enter_context(cluster_at(cluster))
        begun = _begun(out)
        jobs, data = plan(study, conditions, out, terminal, begun if resume else None)
        _check_same_data(data, out)
        if changed := sum(
            begun.get((job.condition, job.seed), job.folder.path) != job.folder.path for job in jobs
        ):
            terminal.say(
                worded(
                    f"{changed} runs were begun with other settings or code, so they get new folders and the "
                    "old ones stay. If only the code has changed, --resume goes on with the old ones"
                )
            )
        waiting = [job for job in jobs if not job.finished]
        terminal.say(f"{len(jobs)} runs in {out}, of which {len(jobs) - len(waiting)} are finished")
        # A cluster's workers have hardware of their own, so only they can say what fits.
        room = rehearse(waiting, conditions, terminal) if not client else 1
        stack.enter_context(hold(out))
        asked = {
            "data": data,
            "conditions": columns_of(configs, {condition.name: condition.labels for condition in conditions}),
            "tables": study.model_dump(mode="json", include={"metrics", "control", "newcomers"}),
        }
        _set_aside(jobs, asked, out, terminal)
        _record(jobs, asked, {}, out)
        outcomes = (
            on_cluster(waiting, client)
            if client
            else on_processes(waiting, workers or default_workers(waiting, room))
        )
        failures: dict[tuple[str, int], str] = {}
        with closing(outcomes):  # type: ignore[type-var]
            for job, failure in terminal.track(outcomes, len(waiting), "Runs"):
                if failure:
                    failures[job.condition, job.seed] = failure
                terminal.say(f"{job.condition}, seed {job.seed}: {_ending(job, failure)}")
        made = _write_results(study, conditions, jobs, out, terminal)
        _record(jobs, asked, failures, out)
        return Outcome(made, failures)


def check_study(path: Path, overrides: Sequence[str], values: Mapping[str, Any], terminal: Terminal) -> None:
    """Raise whatever would stop any of a study's conditions."""
    study, conditions = load_study(path, overrides, values)
    jobs, _ = plan(study, conditions, RunFolder.fresh(path.stem).path.absolute(), terminal)
    rehearse(jobs, conditions, terminal, strict=True)
    terminal.say(f"{len(conditions)} conditions over {len(study.seeds)} seeds make {len(jobs)} runs")


def _ending(job: Job, failure: str | None) -> str:
    if failure:
        return f"FAILED: {worded(failure.splitlines()[-1])}"
    figures = job.figures()
    return f"{figures['test_accuracy' if 'test_accuracy' in figures else 'test_reward']:.3f}"


def _begun(out: Path) -> dict[tuple[str, int], Path]:
    folders = {(run["condition"], run["seed"]): out / run["folder"] for run in _earlier(out).get("runs", ())}
    return {key: path for key, path in folders.items() if RunFolder(path).config.exists()}


def _earlier(out: Path) -> dict[str, Any]:
    return read_json(out / MANIFEST) if (out / MANIFEST).exists() else {}


def _check_same_data(data: Sequence[str], out: Path) -> None:
    if (before := _earlier(out).get("data")) and not set(before) & set(data):
        raise InputError(f"--out: '{out}' holds this study on other data; name a new folder for these")


def _set_aside(jobs: Sequence[Job], asked: dict[str, Any], out: Path, terminal: Terminal) -> None:
    """Tables of other runs, and any that the user has edited, move to a folder of their own."""
    before, present = _earlier(out), [out / name for name in RESULTS if (out / name).is_file()]
    same_runs = [run["folder"] for run in before.get("runs", ())] == [
        _within(out, job.folder.path) for job in jobs
    ]
    unedited = {file.name: hash_file(file) for file in present}.items() <= before.get("files", {}).items()
    if not present or (same_runs and unedited and before.get("tables") == asked["tables"]):
        return
    aside = next(
        path for number in itertools.count(1) if not (path := out / "earlier" / str(number)).exists()
    )
    aside.mkdir(parents=True)
    shutil.copy(out / MANIFEST, aside)
    for file in present:
        file.rename(aside / file.name)
    terminal.say(f"The earlier tables and curves are now in {aside}")


def _within(out: Path, path: Path) -> str:
    return path.relative_to(out).as_posix()


def _record(
    jobs: Sequence[Job], asked: dict[str, Any], failures: dict[tuple[str, int], str], out: Path
) -> None:
    runs = [
        {"condition": job.condition, "seed": job.seed, "folder": _within(out, job.folder.path)}
        | {"newcomers": {label: _within(out, file) for label, file in job.newcomer_files.items()}}
        | {"failure": failures.get((job.condition, job.seed))}
        for job in jobs
    ]
    files = {name: hash_file(out / name) for name in RESULTS if (out / name).is_file()}
    write_json(out / MANIFEST, {"runs": runs, **asked, "files": files})


def _write_results(
    study: Study, conditions: Sequence[Condition], jobs: Sequence[Job], out: Path, terminal: Terminal
) -> list[Table]:
    figures: dict[str, dict[int, dict[str, float]]] = {condition.name: {} for condition in conditions}
    finished = [job for job in jobs if job.finished]
    for job in finished:
        figures[job.condition][job.seed] = job.figures()
    undefined: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for metric, job in itertools.product(study.metrics, finished):
        if metric not in figures[job.condition][job.seed]:
            undefined[metric, why_undefined(job.folder, metric)][job.condition] = None
    for (metric, why), names in undefined.items():
        terminal.say(f"{metric} is undefined in {', '.join(names)}, because {why}")
    games = {name: tuple(job.games for job in jobs if job.condition == name) for name in figures}
    made = tables(figures, study.metrics, len(study.seeds), study.control, games)
    write_atomically(out / "results.csv", long_csv(figures))
    write_atomically(out / "results.md", "\n".join(table.as_markdown() for table in made).encode())
    latex = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.as_latex() for table in made)
    write_atomically(out / "results.tex", latex.encode())
    if finished:
        listening = conditions[0].kind is ListenersConfig
        save_for_print(_rewards(finished) if listening else _accuracies(finished, conditions), out / "curves")
    return made


def _accuracies(jobs: Sequence[Job], conditions: Sequence[Condition]) -> Figure:
    panels: Panels = defaultdict(lambda: defaultdict(list))
    parts = {condition.name: condition.parts for condition in conditions}
    for job in jobs:
        first, *rest = parts[job.condition] or (job.condition,)
        title, line = (f"{first}-…", f"…-{'-'.join(rest)}") if rest else ("", first)
        panels[title][line].append(read_curve(job.folder, "all/validation_accuracy"))
    return learning_curves(panels)


def _rewards(jobs: Sequence[Job]) -> Figure:
    """By practice games. Runs of several policies get a panel for each."""
    panels: Panels = defaultdict(lambda: defaultdict(list))
    scored = [read_json(job.folder.results)["policies"] for job in jobs]
    split = "validation" if all(each["validation"] for run in scored for each in run.values()) else "test"
    several = any(len(policies) > 1 for policies in scored)
    for job, policies in zip(jobs, scored, strict=True):
        for policy, each in policies.items():
            curve = {int(games): mean for games, mean in rewards_by_split(each)[split]["reward"].items()}
            panels[policy * several][job.condition].append(curve)
    return learning_curves(panels, f"{split} reward", "practice games", lowest=-1)
