"""The main job, from top to bottom: images, encoders, training, test."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any, cast

import numpy as np

from refpop.agents.agent import Agent
from refpop.agents.encoders.clustering import cluster_count, find_clusters, with_clusters
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.datasets.imageset import ImageSet
from refpop.populations.evaluation import Exam
from refpop.populations.optimiser import AdamW
from refpop.populations.schedule import Schedule
from refpop.populations.training import Progress, Trainer
from refpop.runners.callbacks import Callback
from refpop.runners.config.assembly import make_agents, make_callbacks, make_exam, make_game, make_trainer
from refpop.runners.config.checks import check_run
from refpop.runners.config.effects import check_effects, idle_keys
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.looking import make_images, reopen_images
from refpop.runners.config.own_parts import remember
from refpop.runners.config.scheduling import make_schedule, steps_of
from refpop.runners.config.schema import Config
from refpop.runners.config.sources import Source, settled
from refpop.runners.loop import Step, finish, follow, start
from refpop.runners.ranks.launch import other_ranks
from refpop.runners.report.board import Board
from refpop.runners.report.corpora import Recorder
from refpop.runners.report.curves import points
from refpop.runners.report.results import results_of
from refpop.runners.report.terminal import Terminal
from refpop.runners.starting import apart_from_sources
from refpop.runners.store.checkpoints import load_checkpoint, save_checkpoint, weights_of
from refpop.runners.store.folder import RunFolder, merge_last_records, read_json, write_atomically
from refpop.runners.store.starts import load_start, starting_weights


def run_population(
    config: Config, folder: RunFolder, resume: bool, terminal: Terminal, pictures: bool = True
) -> dict[str, Any]:
    """Train, test, and return what `results.json` holds."""
    encoders, schedule, notes = _prepare(folder.check(config, resume), folder, terminal)
    config, encoders = encoders.config, _with_classes(encoders, folder)
    ranks = other_ranks(encoders, terminal)
    with folder.claim(config, resume, encoders.images, notes):
        remember(config)
        if folder.results.exists():
            return read_json(folder.results)
        terminal.say(f"Writing to {folder.path}")
        _keep_starts(encoders, folder)
        ranks.train_encoders(encoders)
        game, callbacks = make_game(encoders), make_callbacks(config)
        trainer = make_trainer(config, make_agents(encoders, game), game, schedule, encoders.hardware)
        _start(trainer, config, folder)
        for name, source in encoders.files().items():
            folder.keep(name, source)
        ended = False
        if folder.checkpoint("last").exists():
            ended = _resume(trainer, config, folder)
            terminal.say(f"Resuming after step {trainer.progress.step}")
        start(
            callbacks, folder, trainer, {agent.name: agent for agent in trainer.agents}, trainer.progress.step
        )
        with closing(
            Board(folder, list(config.numbers), game.chance() or 0, trainer.progress.step, pictures)
        ) as board:
            if not ended:
                exam = ranks.share(trainer, make_exam(config, game, "val"))
                _train(encoders, trainer, exam, folder, board, callbacks, terminal)
            best = load_checkpoint(folder.checkpoint("best"), weights_of(trainer.agents))
            results = results_of(encoders, trainer, best, folder, board)
        merge_last_records(folder)
        return finish(callbacks, folder, results | {"moved_as_seen": read_json(folder.manifest).get("moved")})


def rehearse(config: Config, folder: RunFolder, terminal: Terminal) -> tuple[Encoders, Schedule]:
    """Raise whatever would stop the run, before any work."""
    return _prepare(config, folder, terminal)[:2]


def _prepare(
    config: Config, folder: RunFolder, terminal: Terminal
) -> tuple[Encoders, Schedule, dict[str, Any]]:
    """Also what a new run's manifest should note of the runs that it starts from."""
    config = settled(config)
    notes: dict[str, Any] = {}
    hardware = Hardware.choose(config.device, config.precision)
    if begun := folder.manifest.exists():
        images = reopen_images(config, read_json(folder.manifest), terminal.track, folder.path)
    else:
        images, notes = apart_from_sources(config, make_images(config, terminal.track), terminal.track)
    terminal.introduce(images, hardware)
    encoders, schedule = stand_in(config, images, terminal.track)
    # Agents that have begun to learn must go on with the very encoders that they began with.
    learning = folder.checkpoint("last").exists() or folder.results.exists()
    encoders = replace(encoders, saved=folder if learning else None, begun=folder)
    needs = check_run(encoders, schedule, folder.path)
    for line in check_effects(config, idle_keys(config, images, schedule.steps)):
        if not begun:
            terminal.say(line)
    terminal.say(f"It needs {needs}")
    return encoders, schedule, notes


def stand_in(config: Config, images: ImageSet, track: Track = silent) -> tuple[Encoders, Schedule]:
    """Images without classes get arbitrary ones, since finding real ones is work."""
    config = settled(config)
    if not images.labelled and len(images.class_names) == 1:
        turns = np.isin(np.arange(len(images)), images.splits["train"]).cumsum()
        images = with_clusters(images, turns % cluster_count(images, config.data.clusters))
    encoders = Encoders.of(config, images, Hardware.choose(config.device, config.precision), track)
    return encoders, make_schedule(config, steps_of(config, len(encoders.views.training_rows)))


def _with_classes(encoders: Encoders, folder: RunFolder) -> Encoders:
    config, images = encoders.config, encoders.images
    if images.labelled or folder.manifest.exists():
        return encoders
    features = encoders.impartial[0].neutral(np.arange(len(images)))
    clusters = find_clusters(images, features, len(images.class_names), config.seed)
    return replace(encoders, views=replace(encoders.views, images=with_clusters(images, clusters)))


def _keep_starts(encoders: Encoders, folder: RunFolder) -> None:
    """Copy in all that agents bring from other runs, so that those are not needed again."""
    for number, (_, keys) in enumerate(encoders.config.population):
        if keys.start_from and not (start := folder.weights(f"start-{number}")).exists():
            (source := Source(keys.start_from)).check(encoders.config, keys)
            for name, file in encoders.files([number]).items():
                folder.keep(name, file)
            write_atomically(start, starting_weights(source, encoders.config, keys))


def _start(trainer: Trainer, config: Config, folder: RunFolder) -> None:
    """An agent from another run begins trained, even if it joins late. Its later generations do not."""
    untrained = cast(Callable[[int, int], Agent], trainer.newborn)

    def started(agent: Agent, step: int = 0) -> Agent:
        keys = config.population[agent.number][1]
        begins = keys.start_from and step in (0, keys.joins)
        return load_start(agent, folder.weights(f"start-{agent.number}")) if begins else agent

    for agent in trainer.agents:
        started(agent)
    trainer.newborn = lambda number, step: started(untrained(number, step), step)


def _resume(trainer: Trainer, config: Config, folder: RunFolder) -> bool:
    """Returns whether training had already been stopped for good, so that only the test is left."""
    schedule = trainer.schedule
    marks = load_checkpoint(folder.checkpoint("last"), weights_of(trainer.agents), trainer.optimiser)
    step, extended = int(marks["step"]), marks.get("steps") != schedule.steps
    # More steps can bring another generation, which the earlier best is no rival to.
    best = marks["best_accuracy"] if step > schedule.settled else -1
    trainer.progress = Progress(step, best, 0 if extended else int(marks["stale"]))
    return bool(marks.get("ended")) and not extended and marks["patience"] == (config.train.patience or 0)


def _train(
    encoders: Encoders,
    trainer: Trainer,
    exam: Exam,
    folder: RunFolder,
    board: Board,
    callbacks: Sequence[Callback],
    terminal: Terminal,
) -> None:
    agents, schedule, keys = trainer.agents, trainer.schedule, encoders.config.train
    recorder = Recorder(encoders, "val")
    events = trainer.run(exam, keys.log_every, keys.validate_every, keys.patience)

    def save(name: str, optimiser: AdamW | None = None, ended: bool = False) -> None:
        trainer.check_finite()
        marks = asdict(trainer.progress) | {
            "steps": schedule.steps,
            "patience": keys.patience or 0,
            "ended": ended,
        }
        save_checkpoint(folder.checkpoint(name), weights_of(agents), marks, optimiser)

    def steps() -> Iterator[Step]:
        for event in terminal.track(events, schedule.steps - trainer.progress.step, "Playing"):
            step, values = event.steps_done, points(event, agents, schedule)
            if event.validation:
                values |= recorder.points(
                    [a for a in agents if schedule.generations.present(a.number, step - 1)]
                )
                terminal.say(f"Step {step}: validation accuracy {fmean(event.validation.values()):.3f}")
            if event.best:
                save("best")
            yield Step(step, values, bool(event.validation), event.validation)

    follow(steps(), board, callbacks, lambda: save("last", trainer.optimiser))
    if trainer.progress.step < schedule.steps:
        save("last", trainer.optimiser, ended=True)
        terminal.say(f"Stopped early, after {trainer.progress.step} of {schedule.steps} steps")
