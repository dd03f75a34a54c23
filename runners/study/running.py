"""`refpop study`, from top to bottom: plan the runs, do those that are not done, and write the tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from refpop.common.cache import hash_of
from refpop.common.cores import cores
from refpop.common.errors import InputError, suggest
from refpop.runners.config.checks import check_arena
from refpop.runners.config.looking import make_images
from refpop.runners.config.own_parts import code_digest
from refpop.runners.report.curve_figures import Curve, learning_curves
from refpop.runners.report.figures import save_for_print
from refpop.runners.report.terminal import Terminal
from refpop.runners.report.text import slug
from refpop.runners.store.folder import RunFolder, hold, identity, read_curve, write_atomically, write_json
from refpop.runners.study.jobs import Job
from refpop.runners.study.schema import Condition, Study
from refpop.runners.study.tables import Table, long_csv, tables
from refpop.runners.study.workers import cluster_at, on_cluster, on_processes
from refpop.runners.train import stand_in_arena

MANIFEST = "study.json"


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
        jobs = list(_plan(study, conditions, out, terminal))
        waiting = [job for job in jobs if not job.finished]
        terminal.say(f"{len(jobs)} runs in {out}, of which {len(jobs) - len(waiting)} are finished")
        # A cluster's workers have hardware of their own, so only they can say what fits.
        room = _rehearse(waiting, conditions, terminal) if not client else 1
        stack.enter_context(hold(out))
        _record(jobs, {}, out)
        outcomes = (
            on_cluster(waiting, client) if client else on_processes(waiting, workers or min(cores(), room))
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
        _record(jobs, failures, out)
        return Outcome(_write_results(study, conditions, jobs, out, terminal), failures)


def _plan(study: Study, conditions: Sequence[Condition], out: Path, terminal: Terminal) -> Iterator[Job]:
    """A run's folder is named by all that it depends on, so a change runs it again and erases nothing."""
    fingerprints: dict[object, str] = {}
    for condition in conditions:
        for seed in study.seeds:
            config = condition.config(seed)
            if (data := (config.data, seed)) not in fingerprints:
                images = make_images(config, terminal.track)
                if not fingerprints:
                    terminal.name_left_out(images)
                fingerprints[data] = identity(images)
            settings = config.model_dump(mode="json", exclude={"device": True, "data": {"path"}})
            key = hash_of(settings, fingerprints[data], [code_digest(part) for part in config.own_parts()])
            folder = RunFolder(
                out
                / "runs"
                / f"{slug(condition.name)}-{hash_of(condition.name)[:4]}"
                / f"seed-{seed}-{key[:8]}",
                out / "weights",
            )
            yield Job(condition.name, seed, config.model_dump(mode="json"), folder, study.newcomers)


def _rehearse(waiting: Sequence[Job], conditions: Sequence[Condition], terminal: Terminal) -> int:
    """Say at once which conditions will fail, and stop if all will. Returns how many runs fit in memory."""
    first = {job.condition: job for job in reversed(waiting)}
    memory, faults = 1.0, []
    for condition in terminal.track(
        [each for each in conditions if each.name in first], len(first), "Checking"
    ):
        job = first[condition.name]
        config = condition.config(job.seed)
        try:
            memory = max(
                memory, check_arena(stand_in_arena(config, make_images(config)), job.folder.path).memory
            )
        except InputError as error:
            faults.append(f"condition '{condition.name}': {error}")
    if len(faults) == len(conditions):
        raise InputError(faults[0])
    for fault in faults:
        terminal.say(f"This will fail, while the others go on: {fault}")
    return max(1, int(psutil.virtual_memory().total / (2 * memory)))


def _record(jobs: Sequence[Job], failures: dict[tuple[str, int], str], out: Path) -> None:
    runs = [
        {"condition": job.condition, "seed": job.seed, "folder": job.folder.path.relative_to(out).as_posix()}
        | {"failure": failures.get((job.condition, job.seed))}
        for job in jobs
    ]
    write_json(out / MANIFEST, {"runs": runs})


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
    made = tables(figures, study.metrics, len(study.seeds), study.control)
    write_atomically(out / "results.csv", long_csv(figures))
    write_atomically(out / "results.md", "\n".join(table.as_markdown() for table in made).encode())
    latex = "% Needs \\usepackage{booktabs}.\n" + "\n".join(table.as_latex() for table in made)
    write_atomically(out / "results.tex", latex.encode())
    if panels:
        save_for_print(learning_curves(panels), out / "curves")
    return made
