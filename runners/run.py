"""The main job, from top to bottom: images, encoders, training, test."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from statistics import fmean
from typing import Any

from refpop.agents.encoders.perception import Perception
from refpop.agents.encoders.trunks import WEIGHTS
from refpop.agents.hardware import Hardware
from refpop.datasets.imageset import ImageSet
from refpop.populations.evaluation import Exam, all_pairs
from refpop.populations.loop import train
from refpop.populations.training import Trainer
from refpop.runners.assembly import Arena, make_agent, make_images, make_views
from refpop.runners.board import Board
from refpop.runners.checkpoints import load_checkpoint, save_checkpoint
from refpop.runners.curves import points
from refpop.runners.figures import sample_games
from refpop.runners.folder import RunFolder, describe_images, read_json, write_atomically, write_json
from refpop.runners.schema import Config
from refpop.runners.terminal import Terminal


def run_population(config: Config, folder: RunFolder, resume: bool, terminal: Terminal) -> dict[str, Any]:
    """Train, test, and return what `results.json` holds."""
    hardware = Hardware.choose(config.device, config.precision)
    images = make_images(config, terminal.track)
    terminal.introduce(images, hardware)
    arena = Arena(config, make_views(config, images, hardware), hardware)
    chance = arena.dealer("train").chance
    validation, test = arena.exam("val"), arena.exam("test")
    perceptions = arena.perceptions(terminal.track)

    with folder.claim(config, resume, describe_images(images)):
        if folder.results.exists():
            return read_json(folder.results)
        terminal.say(f"Writing to {folder.path}")
        agents = [
            make_agent(config, name, keys, perception.table().to(hardware.device))
            for (name, keys), perception in zip(config.population, perceptions, strict=True)
        ]
        _keep_encoders(perceptions, folder)
        trainer = arena.trainer(agents)
        marks = {"step": 0.0, "best_accuracy": -1.0}
        if folder.checkpoint("last").exists():
            marks = load_checkpoint(folder.checkpoint("last"), dict(enumerate(agents)), trainer.optimiser)
            terminal.say(f"Resuming after step {marks['step']:.0f}")
        with closing(Board(folder, [agent.name for agent in agents], chance, int(marks["step"]))) as board:
            _train(config, trainer, validation, marks, folder, board, terminal)
            best = load_checkpoint(folder.checkpoint("best"), dict(enumerate(agents)))
            results = {
                "chance": chance,
                "skipped_files": list(images.skipped_files),
                "duplicate_files": dict(images.duplicate_files),
                "encoders": {
                    agent.name: {"type": agent.encoder_kind, **perception.report()}
                    for agent, perception in zip(agents, perceptions, strict=True)
                },
                "best_step": int(best["step"]),
                "validation": {"accuracy": best["best_accuracy"]},
                "test": _test(trainer, test, int(best["step"]), images, board, terminal),
            }
        write_json(folder.results, results)
        return read_json(folder.results)


def _keep_encoders(perceptions: Sequence[Perception], folder: RunFolder) -> None:
    """Put the encoders in the run folder, so that it does not need the cache."""
    trunks = list(dict.fromkeys(perception.trunk for perception in perceptions))
    files = {f"backbone-{place}": trunk.weights for place, trunk in enumerate(trunks)}
    for place, perception in enumerate(perceptions):
        files[f"encoder-{place}"] = perception.encoder_folder / WEIGHTS
        files[f"scaling-{place}"] = perception.table_folder / WEIGHTS
    for name, source in files.items():
        write_atomically(folder.weights(name), source.read_bytes())


def _train(
    config: Config,
    trainer: Trainer,
    exam: Exam,
    marks: dict[str, float],
    folder: RunFolder,
    board: Board,
    terminal: Terminal,
) -> None:
    agents, steps, start = trainer.agents, config.train.steps, int(marks["step"])
    events = train(trainer, exam, start, config.train.log_every, config.train.validate_every)
    with _deferred_interrupt() as interrupted:
        for event in terminal.track(events, steps - start, "Playing"):
            marks["step"] = step = event.steps_done
            if event.readings or event.validation:
                board.log(step, points(event, agents, step / steps), event.validation)
            if event.validation:
                accuracy = fmean(event.validation.values())
                terminal.say(f"Step {step}: validation accuracy {accuracy:.3f}")
                if accuracy >= marks["best_accuracy"]:
                    marks["best_accuracy"] = accuracy
                    save_checkpoint(folder.checkpoint("best"), agents, marks)
            stopping = interrupted.is_set()
            if event.validation or stopping:
                trainer.check_finite()
                save_checkpoint(folder.checkpoint("last"), agents, marks, trainer.optimiser)
            if stopping:
                raise KeyboardInterrupt


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event instead of breaking off a step half done."""
    interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def _test(
    trainer: Trainer, exam: Exam, step: int, images: ImageSet, board: Board, terminal: Terminal
) -> dict[str, Any]:
    agents = trainer.agents
    pairs = all_pairs(agents)
    accuracies, shuffled = exam.score(agents, pairs, terminal.track)
    met = {pair for earlier in range(step) for pair in trainer.pairs(earlier)}
    board.cross_play("test", accuracies, step)
    board.picture("games/test", sample_games(exam, agents, pairs, images), step)
    return {
        "accuracy": fmean(accuracies.values()),
        "pairs": [
            {
                "sender": agents[sender].name,
                "receiver": agents[receiver].name,
                "accuracy": accuracy,
                "trained_together": (sender, receiver) in met,
            }
            for (sender, receiver), accuracy in accuracies.items()
        ],
        "listener_models": {
            agent.name: exam.adaptation(agent, [agents[r] for s, r in pairs if s == agent.place])._asdict()
            for agent in agents
            if agent.listener_model and any(s == agent.place for s, _ in pairs)
        },
        "controls": {"shuffled_messages": fmean(shuffled.values())},
    }
