"""`refpop evaluate`: the cross-play matrix of a finished run, with encoder similarity and controls."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from refpop.agents.agent import Agent
from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng
from refpop.datasets.imageset import ImageSet
from refpop.datasets.noise import noise_like
from refpop.envs.pairing import Pair
from refpop.metrics import pairwise_cka
from refpop.populations.evaluation import Exam, all_pairs
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import make_channel
from refpop.runners.config.reading import validate, with_values
from refpop.runners.config.schema import Config
from refpop.runners.report.curves import describe_pairs
from refpop.runners.report.figures import for_print, heat_map
from refpop.runners.report.text import as_csv
from refpop.runners.saved import Run
from refpop.runners.store.outputs import Outputs, as_json
from refpop.runners.unseen import unseen_images

NOISE_IMAGES, CKA_IMAGES, MOST_CONTROL_PAIRS = 128, 300, 256
OTHER = "other: "
FILES = ("evaluation.json", "cross_play.csv", "cross_play.pdf", "cross_play.png", "cka.pdf", "cka.png")


@dataclass(frozen=True)
class Side:
    """One run's agents, looking at the images of the evaluation."""

    run: Run
    arena: Arena
    prefix: str = ""

    def agents(self) -> list[Agent]:
        return self.run.trained(self.arena)


def evaluate(
    run: Run,
    data: str | Path | None = None,
    distractors: int | None = None,
    against: Run | None = None,
    data_keys: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """With `against`, the pairs are each run's senders with the other's receivers.

    `data_keys` are keys of a config's `data`, which say how to read other `data`.
    """
    runs = [run, against] if against else [run]
    if against and (ours := make_channel(run.config)) != (theirs := make_channel(against.config)):
        raise InputError(
            f"--against: the channels differ, {ours} and {theirs}; choose a run with the same one"
        )
    step = run.results["best_step"]
    images, left_out, not_compared = unseen_images(runs, data, data_keys or {})
    sides = [
        Side(each, each.arena if images is vars(each).get("images") else each.arena_on(images), prefix)
        for each, prefix in zip(runs, ("", OTHER), strict=False)
    ]
    exam = _exam(sides[0], images, distractors)
    agents = _seat(sides, [side.agents() for side in sides])
    stayed = {*run.survivors, *(len(run.names) + place for place in (against.survivors if against else ()))}
    pairs, met = [pair for pair in all_pairs(agents) if set(pair) <= stayed], set()
    if against:
        pairs = [pair for pair in pairs if (pair[0] < len(run.names)) != (pair[1] < len(run.names))]
    else:
        met = run.schedule.met_before(step)
    accuracies, shuffled = exam.score(agents, pairs, run.track)
    few = [pairs[i] for i in sorted(derive_rng(0, "controls").permutation(len(pairs))[:MOST_CONTROL_PAIRS])]
    return {
        "chance": 1 / exam.deal.slots.shape[1],
        "images": len(images.splits["test"]),
        "left_out_as_seen": left_out,
        "seen_but_not_compared": not_compared,
        "agents": [agents[seat].name for seat in sorted(stayed)],
        **describe_pairs(agents, accuracies, set(pairs) - met),
        "cka": _similarity(sides, images),
        "controls": {
            "shuffled_messages": fmean(shuffled.values()),
            **_controls(sides, agents, few, exam, distractors),
        },
    }


def save_evaluation(results: dict[str, Any], outputs: Outputs) -> None:
    columns = "sender", "receiver", "accuracy", "trained_together"
    outputs.write(
        {
            "cross_play.csv": as_csv([columns, *([pair[c] for c in columns] for pair in results["pairs"])]),
            **for_print(cross_play_figure(results), "cross_play"),
            **for_print(similarity_figure(results), "cka"),
            "evaluation.json": as_json(results),
        }
    )


def cross_play_figure(results: dict[str, Any]) -> Figure:
    place = {name: number for number, name in enumerate(results["agents"])}
    pairs = {(place[pair["sender"]], place[pair["receiver"]]): pair for pair in results["pairs"]}
    never_met = {places for places, pair in pairs.items() if not pair["trained_together"]}
    accuracies = {places: pair["accuracy"] for places, pair in pairs.items()}
    return heat_map(accuracies, results["agents"], results["chance"], "Test accuracy", never_met)


def similarity_figure(results: dict[str, Any]) -> Figure:
    grid, count = results["cka"], len(results["agents"])
    values = {
        (a, b): grid[a][b] for a, b in itertools.product(range(count), repeat=2) if grid[a][b] is not None
    }
    return heat_map(
        values or {(0, 0): np.nan}, results["agents"], 0, "Encoder similarity", labels=("", "", "linear CKA")
    )


def _changed(config: Config, values: dict[str, Any]) -> Config:
    return validate(Config, with_values(config.model_dump(), values))


def _exam(side: Side, images: ImageSet, distractors: int | None, sampling: str | None = None) -> Exam:
    changes = {
        "evaluation.distractors": distractors or side.run.config.test_distractors,
        "evaluation.sampling": sampling or side.run.config.test_sampling,
    }
    return replace(side.run.arena_on(images), config=_changed(side.run.config, changes)).exam("test")


def _seat(sides: Sequence[Side], groups: Sequence[Sequence[Agent]]) -> list[Agent]:
    """Across runs everyone is a stranger, even to a sender that is told who listens."""
    return [
        replace(agent, name=side.prefix + agent.name, place=agent.place if len(sides) == 1 else -1)
        for side, agents in zip(sides, groups, strict=True)
        for agent in agents
    ]


def _similarity(sides: Sequence[Side], images: ImageSet) -> list[list[float | None]]:
    rows = np.sort(derive_rng(0, "cka").permutation(images.splits["test"])[:CKA_IMAGES])
    grid = pairwise_cka(
        side.arena.perceptions[place].raw(rows) for side in sides for place in side.run.survivors
    )
    return [[None if np.isnan(value) else value for value in row] for row in grid.tolist()]


def _controls(
    sides: Sequence[Side], agents: Sequence[Agent], pairs: Sequence[Pair], exam: Exam, distractors: int | None
) -> dict[str, float | None]:
    first, images = sides[0], sides[0].arena.images

    def accuracy(sitting: Exam, players: Sequence[Agent]) -> float:
        return fmean(sitting.score(players, pairs).accuracy.values())

    noise = noise_like(images, max(NOISE_IMAGES, exam.deal.slots.shape[1]))
    dazzled = _seat(sides, [side.run.trained(side.run.arena_on(noise)) for side in sides])
    classed = len(set(images.labels[images.splits["test"]])) > 1
    try:
        same_class = accuracy(_exam(first, images, distractors, "same_class"), agents) if classed else None
    except InputError:  # no class has enough test images for a game
        same_class = None
    return {
        "blank_messages": fmean(exam.blank_accuracy(agents[receiver]) for receiver in {r for _, r in pairs}),
        "noise_images": accuracy(_exam(first, noise, distractors, "uniform"), dazzled),
        "untrained_agents": accuracy(exam, _seat(sides, [side.arena.agents() for side in sides])),
        "same_class_distractors": same_class,
        "class_naming": exam.class_naming_accuracy(images.labels) if classed else None,
    }
