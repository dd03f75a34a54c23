"""`refpop evaluate`: the cross-play matrix of a finished run, with encoder similarity and controls."""

import itertools
from collections.abc import Sequence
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
from refpop.datasets.loading import load_images
from refpop.datasets.noise import noise_like
from refpop.envs.pairing import Pair
from refpop.metrics import pairwise_cka
from refpop.populations.evaluation import Exam, all_pairs
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import make_channel
from refpop.runners.config.looking import make_images
from refpop.runners.config.reading import validate, with_values
from refpop.runners.config.schema import Config
from refpop.runners.report.curves import describe_pairs
from refpop.runners.report.figures import heat_map, save_for_print
from refpop.runners.report.text import as_csv
from refpop.runners.saved import Run
from refpop.runners.store.folder import identity, read_json, write_atomically, write_json

MOST_OTHER_IMAGES, NOISE_IMAGES, CKA_IMAGES, MOST_CONTROL_PAIRS = 5000, 128, 300, 256
OTHER = "other: "


@dataclass(frozen=True)
class Side:
    """One run's agents, looking at the images of the evaluation."""

    run: Run
    arena: Arena
    prefix: str = ""

    def agents(self) -> list[Agent]:
        return self.run.trained(self.arena)


def evaluate(
    run: Run, data: str | Path | None = None, distractors: int | None = None, against: Run | None = None
) -> dict[str, Any]:
    """With `against`, the pairs are each run's senders with the other's receivers."""
    runs = [run, against] if against else [run]
    if against and (ours := make_channel(run.config)) != (theirs := make_channel(against.config)):
        raise InputError(
            f"--against: the channels differ, {ours} and {theirs}; choose a run with the same one"
        )
    step = run.results["best_step"]
    images, left_out = _images(runs, data)
    sides = [
        Side(each, each.arena if images is vars(each).get("images") else each.arena_on(images), prefix)
        for each, prefix in zip(runs, ("", OTHER), strict=False)
    ]
    exam = _exam(sides[0], images, distractors)
    agents = _seat(sides, [side.agents() for side in sides])
    pairs, met = all_pairs(agents), set()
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
        "agents": [agent.name for agent in agents],
        **describe_pairs(agents, accuracies, set(pairs) - met),
        "cka": _similarity(sides, images),
        "controls": {
            "shuffled_messages": fmean(shuffled.values()),
            **_controls(sides, agents, few, exam, distractors),
        },
    }


def save_evaluation(results: dict[str, Any], out: Path) -> dict[str, Any]:
    columns = "sender", "receiver", "accuracy", "trained_together"
    write_atomically(
        out / "cross_play.csv", as_csv([columns, *([p[c] for c in columns] for p in results["pairs"])])
    )
    save_for_print(cross_play_figure(results), out / "cross_play")
    save_for_print(similarity_figure(results), out / "cka")
    write_json(out / "evaluation.json", results)
    return read_json(out / "evaluation.json")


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


def _images(runs: Sequence[Run], data: str | Path | None) -> tuple[ImageSet, int]:
    """The run's test split or other data, less whatever a run has seen; and how many that left out."""
    run = runs[0]
    if data and _is_own(run, data):
        run.config, data = _changed(run.config, {"data.path": str(data)}), None
    images = load_images(data, seed=run.config.seed, track=run.track) if data else run.images
    offered = np.arange(len(images)) if data else images.splits["test"]
    seen = set().union(*(each.seen for each in runs))
    fresh = np.array([image for image in offered if images.pictures[image].digest not in seen], np.int64)
    if not data and len(fresh) == len(offered) and len(runs) == 1:
        return images, 0
    if not len(fresh):
        raise InputError(f"data: all {len(offered)} images were seen in training or validation; give others")
    chosen = (
        np.sort(derive_rng(run.config.seed, "other data").permutation(fresh)[:MOST_OTHER_IMAGES])
        if data
        else fresh
    )
    return images.for_testing(chosen), len(offered) - len(fresh)


def _is_own(run: Run, data: str | Path) -> bool:
    try:
        images = make_images(_changed(run.config, {"data.path": str(data)}), run.track)
    except InputError:  # other data need not suit the run's split; if it is unreadable, loading it says so
        return False
    return bool(identity(images) == run.manifest["fingerprint"])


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
    grid = pairwise_cka(perception.raw(rows) for side in sides for perception in side.arena.perceptions)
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
