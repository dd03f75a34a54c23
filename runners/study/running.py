"""`refpop study`, from top to bottom: plan the runs, do those that are not done, and write the tables."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refpop.common.cache import hash_file
from refpop.common.errors import InputError, suggest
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
from refpop.runners.study.jobs import Job
from refpop.runners.study.planning import plan, rehearse
from refpop.runners.study.schema import Condition, Study, load_study
from refpop.runners.study.tables import Table, long_csv, tables
from refpop.runners.study.workers import cluster_at, default_workers, on_cluster, on_processes

MANIFEST = "study.json"
RESULTS = ("results.csv", "results.md", "results.tex", "curves.pdf", "curves.png")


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
) -> Outcome:
    out = out.expanduser().absolute()
    if out.is_file() or (
        not (out / MANIFEST).exists() and any(not p.name.startswith(".") for p in out.glob("*"))
    ):
        raise InputError(f"--out: '{out}' is in use for something else than a study; name a new folder")
    with ExitStack() as stack:
        client = cluster and stack.enter_context(cluster_at(cluster))
        jobs, data = plan(study, conditions, out, terminal)
        _check_same_data(data, out)
        waiting = [job for job in jobs if not job.finished]
        terminal.say(f"{len(jobs)} runs in {out}, of which {len(jobs) - len(waiting)} are finished")
        # A cluster's workers have hardware of their own, so only they can say what fits.
        room = rehearse(waiting, conditions, terminal) if not client else 1
        stack.enter_context(hold(out))
        asked = {
            "data": data,
            "tables": study.model_dump(mode="json", include={"metrics", "control", "newcomers"}),
        }
        _set_aside(jobs, asked, out, terminal)
        _record(jobs, asked, {}, out)
        outcomes = (
            on_cluster(waiting, client)
            if client
            else on_processes(waiting, workers or default_workers(waiting, room))
        )
        failures = {}
        with closing(outcomes):  # type: ignore[type-var]
            for job, failure in terminal.track(outcomes, len(waiting), "Runs"):
                if failure:
                    failures[job.condition, job.seed] = failure
                ending = (
                    f"FAILED: {failure.splitlines()[-1]}"
                    if failure
                    else f"{job.figures()['test_accuracy']:.3f}"
                )
                terminal.say(f"{job.condition}, seed {job.seed}: {ending}")
        made = _write_results(study, conditions, jobs, out, terminal)
        _record(jobs, asked, failures, out)
        return Outcome(made, failures)


def check_study(path: Path, overrides: Sequence[str], values: Mapping[str, Any], terminal: Terminal) -> None:
    """Raise whatever would stop any of a study's conditions."""
    study, conditions = load_study(path, overrides, values)
    jobs, _ = plan(study, conditions, RunFolder.fresh(path.stem).path.absolute(), terminal)
    rehearse(jobs, conditions, terminal, strict=True)
    terminal.say(f"{len(conditions)} conditions over {len(study.seeds)} seeds make {len(jobs)} runs")


def _earlier(out: Path) -> dict[str, Any]:
    return read_json(out / MANIFEST) if (out / MANIFEST).exists() else {}


def _check_same_data(data: Sequence[str], out: Path) -> None:
    if (before := _earlier(out).get("data")) and not set(before) & set(data):
        raise InputError(f"--out: '{out}' holds this study on other data; name a new folder for these")


def _set_aside(jobs: Sequence[Job], asked: dict[str, Any], out: Path, terminal: Terminal) -> None:
    """Tables of other runs, and any that the user has edited, move to a folder of their own."""
    before, present = _earlier(out), [out / name for name in RESULTS if (out / name).is_file()]
    same_runs = [run["folder"] for run in before.get("runs", ())] == [job.place_in(out) for job in jobs]
    unedited = {file.name: hash_file(file) for file in present}.items() <= before.get("files", {}).items()
    if not present or (same_runs and unedited and before["tables"] == asked["tables"]):
        return
    aside = next(
        path for number in itertools.count(1) if not (path := out / "earlier" / str(number)).exists()
    )
    aside.mkdir(parents=True)
    shutil.copy(out / MANIFEST, aside)
    for file in present:
        file.rename(aside / file.name)
    terminal.say(f"The earlier tables and curves are now in {aside}")


def _record(
    jobs: Sequence[Job], asked: dict[str, Any], failures: dict[tuple[str, int], str], out: Path
) -> None:
    runs = [
        {"condition": job.condition, "seed": job.seed, "folder": job.place_in(out)}
        | {"failure": failures.get((job.condition, job.seed))}
        for job in jobs
    ]
    files = {name: hash_file(out / name) for name in RESULTS if (out / name).is_file()}
    write_json(out / MANIFEST, {"runs": runs, **asked, "files": files})


def _write_results(
    study: Study, conditions: Sequence[Condition], jobs: Sequence[Job], out: Path, terminal: Terminal
) -> list[Table]:
    figures: dict[str, dict[int, dict[str, float]]] = {condition.name: {} for condition in conditions}
    panels: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    parts = {condition.name: condition.parts for condition in conditions}
    for job in (job for job in jobs if job.finished):
        figures[job.condition][job.seed] = job.figures()
        first, *rest = parts[job.condition] or (job.condition,)
        title, line = (f"{first}-…", f"…-{'-'.join(rest)}") if rest else ("", first)
        panels[title][line].append(read_curve(job.folder, "all/validation_accuracy"))
    known = {metric for seeds in figures.values() for metrics in seeds.values() for metric in metrics}
    for metric in set(study.metrics) - known if known else ():
        terminal.say(f"metrics: no run has '{metric}'; {suggest(metric, known)}")
    games = {name: tuple(job.games for job in jobs if job.condition == name) for name in figures}
    made = tables(figures, study.metrics, len(study.seeds), study.control, games)
    write_atomically(out / "results.csv", long_csv(figures))
    write_atomically(out / "results.md", "\n".join(table.as_markdown() for table in made).encode())
    latex = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.as_latex() for table in made)
    write_atomically(out / "results.tex", latex.encode())
    if panels:
        save_for_print(learning_curves(panels), out / "curves")
    return made
