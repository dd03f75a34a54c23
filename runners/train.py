"""The main job, from top to bottom: images, encoders, training, test."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from refpop.agents.agent import Agent
from refpop.agents.encoders.clustering import cluster_count, find_clusters, with_clusters
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.common.versions import versions
from refpop.datasets.imageset import ImageSet
from refpop.populations.evaluation import all_pairs
from refpop.populations.loop import train
from refpop.populations.training import Trainer
from refpop.runners.callbacks import Callback
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import make_callbacks
from refpop.runners.config.checks import check_arena
from refpop.runners.config.effects import check_effects, idle_keys
from refpop.runners.config.looking import make_images
from refpop.runners.config.own_parts import remember
from refpop.runners.config.schema import Config
from refpop.runners.interrupts import deferred_interrupt
from refpop.runners.report.board import Board
from refpop.runners.report.corpora import Recorder
from refpop.runners.report.curves import describe_pairs, points
from refpop.runners.report.figures import as_file, from_file, sample_games
from refpop.runners.report.language_figures import language_figures
from refpop.runners.report.terminal import Terminal
from refpop.runners.report.text import slug
from refpop.runners.store.checkpoints import load_checkpoint, save_checkpoint, weights_of
from refpop.runners.store.folder import RunFolder, read_json, write_atomically, write_json


def rehearse(config: Config, folder: RunFolder, terminal: Terminal) -> Arena:
    """Raise whatever would stop the run, before any work."""
    hardware = Hardware.choose(config.device, config.precision)
    images = make_images(config, terminal.track)
    folder.check_images(images)
    terminal.introduce(images, hardware)
    # Agents that have begun to learn must go on with the very encoders that they began with.
    saved = folder if folder.checkpoint("last").exists() else None
    arena = replace(stand_in_arena(config, images, terminal.track), saved=saved)
    for line in check_effects(config, idle_keys(config, images, arena.schedule.steps)):
        if saved is None:
            terminal.say(line)
    terminal.say(f"It needs {check_arena(arena, folder.path)}")
    return arena


def stand_in_arena(config: Config, images: ImageSet, track: Track = silent) -> Arena:
    """Images without classes get arbitrary ones, since finding real ones is work."""
    if not images.labelled:
        turns = np.isin(np.arange(len(images)), images.splits["train"]).cumsum()
        images = with_clusters(images, turns % cluster_count(images, config.data.clusters))
    return Arena.of(config, images, Hardware.choose(config.device, config.precision), track)


def run_population(config: Config, folder: RunFolder, resume: bool, terminal: Terminal) -> dict[str, Any]:
    """Train, test, and return what `results.json` holds."""
    config = folder.check(config, resume)
    arena = _with_classes(rehearse(config, folder, terminal), folder)
    with folder.claim(config, resume, arena.images):
        if folder.results.exists():
            return read_json(folder.results)
        remember(config)
        terminal.say(f"Writing to {folder.path}")
        agents, callbacks = arena.agents(), make_callbacks(config)
        for name, source in arena.files().items():
            folder.keep(name, source)
        trainer, chance = arena.trainer(agents), arena.dealer("test").chance
        marks = {"step": 0.0, "best_accuracy": -1.0}
        if folder.checkpoint("last").exists():
            marks = load_checkpoint(folder.checkpoint("last"), weights_of(agents), trainer.optimiser)
            terminal.say(f"Resuming after step {marks['step']:.0f}")
        for callback in callbacks:
            callback.on_start(folder.path, int(marks["step"]))
        with closing(Board(folder, [agent.name for agent in agents], chance, int(marks["step"]))) as board:
            _train(arena, trainer, marks, folder, board, callbacks, terminal)
            best = load_checkpoint(folder.checkpoint("best"), weights_of(agents))
            step, images = int(best["step"]), arena.images
            results = {
                "versions": versions(),
                "chance": chance,
                "skipped_files": list(images.skipped_files),
                "duplicate_files": dict(images.duplicate_files),
                "classes": _origin_of_classes(arena),
                "encoders": {
                    agent.name: {"type": agent.encoder_kind, **perception.report()}
                    for agent, perception in zip(agents, arena.perceptions, strict=True)
                },
                "steps": arena.schedule.steps,
                "best_step": step,
                "validation": {"accuracy": best["best_accuracy"]},
                "test": _test(arena, agents, step, board),
                "language": _describe_language(arena, _present(arena, agents, step), step, folder, board),
            }
        write_json(folder.results, results)
        for callback in callbacks:
            callback.on_finish(read_json(folder.results))
        return read_json(folder.results)


def _with_classes(arena: Arena, folder: RunFolder) -> Arena:
    config, images = arena.config, arena.images
    if images.labelled:
        return arena
    if folder.manifest.exists():
        clusters = np.array(read_json(folder.manifest)["clusters"])
    else:
        features = arena.neutral.neutral(np.arange(len(images)))
        clusters = find_clusters(images, features, len(images.class_names), config.seed)
    return Arena.of(config, with_clusters(images, clusters), arena.hardware, arena.track, arena.saved)


def _origin_of_classes(arena: Arena) -> str:
    if arena.images.labelled:
        return "given"
    vision = arena.vision(dict(arena.config.population)[arena.neutral.name])
    source = f"{'an untrained' if vision.weights == 'none' else 'pretrained'} {vision.backbone}"
    features = "the given features" if arena.images.arrays else f"features from {source}"
    return f"{len(arena.images.training_classes)} clusters, found by k-means on {features}"


def _present(arena: Arena, agents: Sequence[Agent], steps_done: int) -> list[Agent]:
    return [agent for agent in agents if arena.schedule.generations.present(agent.place, steps_done - 1)]


def _train(
    arena: Arena,
    trainer: Trainer,
    marks: dict[str, float],
    folder: RunFolder,
    board: Board,
    callbacks: Sequence[Callback],
    terminal: Terminal,
) -> None:
    agents, schedule, start, keys = trainer.agents, arena.schedule, int(marks["step"]), arena.config.train
    events = train(trainer, arena.exam("val"), start, keys.log_every, keys.validate_every)
    recorder = Recorder(arena, "val")
    with deferred_interrupt() as interrupted:
        for event in terminal.track(events, schedule.steps - start, "Playing"):
            marks["step"] = step = event.steps_done
            if event.readings or event.validation:
                values = points(event, agents, step / schedule.steps)
                values |= recorder.points(_present(arena, agents, step)) if event.validation else {}
                board.log(step, values, event.validation)
                for callback in callbacks:
                    callback.on_step(step, values)
            if event.validation:
                accuracy = fmean(event.validation.values())
                terminal.say(f"Step {step}: validation accuracy {accuracy:.3f}")
                # The results are about the last generation, even if an earlier one did better.
                if step > schedule.settled and accuracy >= marks["best_accuracy"]:
                    marks["best_accuracy"] = accuracy
                    save_checkpoint(folder.checkpoint("best"), weights_of(agents), marks)
            stopping = interrupted.is_set()
            if event.validation or stopping:
                trainer.check_finite()
                save_checkpoint(folder.checkpoint("last"), weights_of(agents), marks, trainer.optimiser)
            if stopping:
                break


def _test(arena: Arena, agents: Sequence[Agent], step: int, board: Board) -> dict[str, Any]:
    exam, pairs = arena.exam("test"), arena.schedule.among_present(all_pairs(agents), step - 1)
    accuracies, shuffled = exam.score(agents, pairs, arena.track)
    never_met = set(pairs) - arena.schedule.met_before(step)
    board.cross_play("test", accuracies, step, never_met)
    board.picture("games/test", sample_games(exam, agents, pairs, arena.images), step)
    return {
        **describe_pairs(agents, accuracies, never_met),
        "listener_models": {
            agent.name: exam.adaptation(agent, [agents[r] for s, r in pairs if s == agent.place])._asdict()
            for agent in agents
            if agent.listener_model and any(s == agent.place for s, _ in pairs)
        },
        "controls": {
            "shuffled_messages": fmean(shuffled.values()),
            "class_naming": exam.class_naming_accuracy(arena.images.labels),
        },
    }


def _describe_language(
    arena: Arena, agents: Sequence[Agent], step: int, folder: RunFolder, board: Board
) -> dict[str, Any] | None:
    recorder = Recorder(arena, "test")
    for kind, agent, figure in language_figures(recorder, agents):
        picture = as_file(figure)
        write_atomically(folder.path / "figures" / f"{kind}-{agent.place}-{slug(agent.name)}.png", picture)
        board.picture(f"{kind}/{agent.name}", from_file(picture), step)
    return recorder.results(agents)
