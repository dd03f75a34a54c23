"""`refpop evaluate`: the cross-play matrix of a finished run, with encoder similarity and controls."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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
from refpop.populations.evaluation import Exam, Tamper, all_pairs, as_spoken, blank, shuffled
from refpop.runners.config.assembly import has_distractors, make_channel, make_exam, make_game
from refpop.runners.config.reading import validate, with_values
from refpop.runners.config.schema import Config
from refpop.runners.report.curves import describe_pairs
from refpop.runners.report.figures import for_print, heat_map
from refpop.runners.report.text import as_csv
from refpop.runners.saved import Run
from refpop.runners.store.outputs import Outputs, as_json
from refpop.runners.unseen import unseen_images

NOISE_IMAGES, CKA_IMAGES, MOST_CONTROL_PAIRS = 128, 300, 256
PRACTICE_STRIDE, MIN_PRACTICE_IMAGES = 5, 12
OTHER = "other: "
FILES = ("evaluation.json", "cross_play.csv", "cross_play.pdf", "cross_play.png", "cka.pdf", "cka.png")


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
    images = _with_practice(runs, images)
    config = _changed(run.config, {"evaluation.distractors": distractors} if distractors else {})
    if distractors and not has_distractors(config):
        raise InputError("--distractors: this run's game deals its own test games; leave it out")
    exam, agents = _exam(run, config, images), _together(runs, images, Run.trained)
    pairs, met, unconnected = all_pairs(agents), set(), []
    if against:
        pairs = [(s, r) for s, r in pairs if (s < len(run.survivors)) != (r < len(run.survivors))]
    else:
        numbered = {(run.survivors[s], run.survivors[r]): (s, r) for s, r in pairs}
        met = {numbered[pair] for pair in run.schedule.met_before(step) & numbered.keys()}
        strangers = [pair for pair in numbered if numbered[pair] not in met]
        unconnected = [numbered[pair] for pair in run.schedule.unconnected(strangers, step)]
    scores = exam.score(agents, pairs, {"accuracy": as_spoken, "shuffled": shuffled}, run.track)
    by_luck, chance = fmean(each["shuffled"] for each in scores.values()), exam.game.chance()
    few = [pairs[i] for i in sorted(derive_rng(0, "controls").permutation(len(pairs))[:MOST_CONTROL_PAIRS])]
    return {
        "chance": by_luck if chance is None else chance,
        "images": len(images.splits["test"]),
        "left_out_as_seen": left_out,
        "seen_but_not_compared": not_compared,
        "agents": [agent.name for agent in agents],
        **describe_pairs(
            agents, {pair: each["accuracy"] for pair, each in scores.items()}, set(pairs) - met, unconnected
        ),
        "cka": _similarity(runs, images),
        "controls": {"shuffled_messages": by_luck, **_controls(runs, config, images, agents, few, exam)},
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
    index = {name: number for number, name in enumerate(results["agents"])}
    pairs = {(index[pair["sender"]], index[pair["receiver"]]): pair for pair in results["pairs"]}
    never_met = {key for key, pair in pairs.items() if not pair["trained_together"]}
    accuracies = {key: pair["accuracy"] for key, pair in pairs.items()}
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


def _exam(run: Run, config: Config, images: ImageSet) -> Exam:
    return make_exam(config, make_game(run.encoders_on(images), config), "test")


def _with_practice(runs: Sequence[Run], images: ImageSet) -> ImageSet:
    """Other images have no training split, so a few are set aside for listener models to practise on."""
    modelling = any(keys.listener_model is True for run in runs for keys in run.config.agents)
    if len(images.splits["train"]) or not modelling or runs[0].config.evaluation.practice_images != "train":
        return images
    test = images.splits["test"]
    practice = test[:: max(1, min(PRACTICE_STRIDE, len(test) // MIN_PRACTICE_IMAGES))][: len(test) // 2]
    return replace(images, splits={**images.splits, "train": practice, "test": np.setdiff1d(test, practice)})


def _together(
    runs: Sequence[Run], images: ImageSet, agents_of: Callable[[Run, Sequence[int], ImageSet], list[Agent]]
) -> list[Agent]:
    """Across runs everyone is a stranger, even to a sender that is told who listens."""
    return [
        replace(agent, name=prefix + agent.name, number=agent.number if len(runs) == 1 else -1)
        for run, prefix in zip(runs, ("", OTHER), strict=False)
        for agent in agents_of(run, run.survivors, images)
    ]


def _similarity(runs: Sequence[Run], images: ImageSet) -> list[list[float | None]]:
    rows = np.sort(derive_rng(0, "cka").permutation(images.splits["test"])[:CKA_IMAGES])
    sides = [(run.encoders_on(images), run.survivors) for run in runs]
    grid = pairwise_cka(encoders[number].raw(rows) for encoders, numbers in sides for number in numbers)
    return [[None if np.isnan(value) else value for value in row] for row in grid.tolist()]


def _controls(
    runs: Sequence[Run],
    config: Config,
    images: ImageSet,
    agents: Sequence[Agent],
    pairs: Sequence[Pair],
    exam: Exam,
) -> dict[str, float | None]:
    """One that does not apply to the game or the images is None."""

    def accuracy(games: Exam, players: Sequence[Agent], tamper: Tamper = as_spoken) -> float:
        return fmean(games.accuracy(players, pairs, tamper).values())

    classed, same_class, on_noise = len(set(images.labels[images.splits["test"]])) > 1, None, None
    if classed and has_distractors(config):
        with suppress(InputError):  # no class has enough test images for a game
            same_class = accuracy(
                _exam(runs[0], _changed(config, {"evaluation.sampling": "same_class"}), images), agents
            )
    # A script may know its own images alone, and another game needs their labels.
    if has_distractors(config) and not any(keys.player for run in runs for keys in run.config.agents):
        noise = noise_like(images, max(NOISE_IMAGES, config.test_distractors + 1))
        anyhow = _changed(config, {"evaluation.sampling": "uniform", "evaluation.practice_images": "scored"})
        on_noise = accuracy(_exam(runs[0], anyhow, noise), _together(runs, noise, Run.trained))
    own = exam.game.controls(exam.deals)
    return {
        "blank_messages": accuracy(exam, agents, blank),
        "noise_images": on_noise,
        "untrained_agents": accuracy(exam, _together(runs, images, Run.untrained)),
        "same_class_distractors": same_class,
        **own,
        "class_naming": own.get("class_naming") if classed else None,
    }
