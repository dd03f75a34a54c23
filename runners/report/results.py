"""What `results.json` holds, and the closing pictures."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from refpop.agents.agent import Agent
from refpop.common.versions import versions
from refpop.populations.evaluation import all_pairs, as_spoken, shuffled
from refpop.populations.training import Trainer
from refpop.runners.config.assembly import make_exam
from refpop.runners.config.encoders import Encoders
from refpop.runners.report.board import Board
from refpop.runners.report.corpora import Recorder
from refpop.runners.report.curves import describe_pairs
from refpop.runners.report.figures import as_file, sample_games
from refpop.runners.report.language_figures import language_figures
from refpop.runners.report.text import slug
from refpop.runners.store.folder import RunFolder, write_atomically


def results_of(
    encoders: Encoders, trainer: Trainer, best: Mapping[str, float], folder: RunFolder, board: Board
) -> dict[str, Any]:
    """The trainer's agents hold the weights of the `best` checkpoint."""
    step, images, schedule = int(best["step"]), encoders.images, trainer.schedule
    present = [agent for agent in trainer.agents if schedule.generations.present(agent.number, step - 1)]
    test = _test(encoders, trainer, step, board)
    chance = trainer.game.chance()
    return {
        "versions": versions(),
        "chance": test["controls"]["shuffled_messages"] if chance is None else chance,
        "skipped_files": list(images.skipped_files),
        "duplicate_files": dict(images.duplicate_files),
        "classes": _origin_of_classes(encoders),
        "encoders": {
            agent.name: {"type": agent.encoder_kind, **encoders[agent.number].report()}
            for agent in trainer.agents
        },
        "steps": trainer.progress.step,
        "planned_steps": schedule.steps,
        "best_step": step,
        "validation": {"accuracy": best["best_accuracy"]},
        "test": test,
        "language": _language(encoders, present, step, folder, board),
    }


def _origin_of_classes(encoders: Encoders) -> str:
    if encoders.images.labelled:
        return "given"
    vision = encoders.vision(dict(encoders.config.population)[encoders.impartial[0].name])
    source = f"{'an untrained' if vision.weights == 'none' else 'pretrained'} {vision.backbone}"
    features = "the given features" if encoders.images.arrays else f"features from {source}"
    return f"{len(encoders.images.training_classes)} clusters, found by k-means on {features}"


def _test(encoders: Encoders, trainer: Trainer, step: int, board: Board) -> dict[str, Any]:
    agents, schedule = trainer.agents, trainer.schedule
    exam, pairs = (
        make_exam(encoders.config, trainer.game, "test"),
        schedule.among_present(all_pairs(agents), step - 1),
    )
    scores = exam.score(agents, pairs, {"accuracy": as_spoken, "shuffled_messages": shuffled}, encoders.track)
    means = {name: fmean(each[name] for each in scores.values()) for name in scores[pairs[0]]}
    accuracies = {pair: each["accuracy"] for pair, each in scores.items()}
    never_met = set(pairs) - schedule.met_before(step)
    if board.pictures:
        board.cross_play("test", accuracies, step, never_met)
        board.picture("games/test", sample_games(exam, agents, pairs, encoders.images), step)
    return {
        **describe_pairs(agents, accuracies, never_met, schedule.unconnected(sorted(never_met), step)),
        "readings": {
            name: mean for name, mean in means.items() if name not in ("accuracy", "shuffled_messages")
        },
        "listener_models": {
            agent.name: exam.adaptation(agent, [agents[r] for s, r in pairs if s == agent.number])._asdict()
            for agent in agents
            if agent.listener_model and any(s == agent.number for s, _ in pairs)
        },
        "controls": {"shuffled_messages": means["shuffled_messages"], **trainer.game.controls(exam.deals)},
    }


def _language(
    encoders: Encoders, agents: Sequence[Agent], step: int, folder: RunFolder, board: Board
) -> dict[str, Any] | None:
    recorder = Recorder(encoders, "test")
    for kind, agent, figure in language_figures(recorder, agents) if board.pictures else ():
        picture = as_file(figure)
        write_atomically(folder.path / "figures" / f"{kind}-{agent.number}-{slug(agent.name)}.png", picture)
        board.png(f"{kind}/{agent.name}", picture, step)
    return recorder.results(agents)
