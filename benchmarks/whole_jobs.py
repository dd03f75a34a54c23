"""Whole commands from an empty cache: beside another checkout of refpop, and on a machine that is busy."""

import csv
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from checkouts import COMMAND, OURS, Scratch, checked, scratch
from timing import Figures, Jobs, compare, needs_photographs

Work = Callable[[Scratch], Figures]
SMALL_RUN = {
    "game": {"max_length": 5},
    "train": {"steps": 200, "batch_size": 32},
    "agents": [{"count": 2}],
}
GRID = {"game.vocab_size": [10, 20], "agents.*.learner": ["gumbel", "reinforce"]}


def _results(place: Scratch) -> Any:
    return json.loads((place.out / "results.json").read_text())


def population(name: str, data: Path | None, place: Scratch) -> Figures:
    where = ["--data", data.resolve()] if data else []
    seconds = place.seconds("train", "--agents", place.checkout / "configs" / f"{name}.yaml", *where)
    return {"seconds": seconds, "accuracy": _results(place)["test"]["accuracy"]}


def listeners(data: Path | None, place: Scratch) -> Figures:
    where = ["--data", data.resolve()] if data else []
    seconds = place.seconds("listeners", "--config", place.checkout / "configs" / "listeners.yaml", *where)
    policies = _results(place)["policies"].items()
    rewards = {name: {games: each["reward"][games] for games in ("20", "100")} for name, each in policies}
    return {"seconds": seconds, "rewards": rewards}


def six_pairs(place: Scratch) -> Figures:
    return {"seconds": float(place.python(Path(__file__).resolve().with_name("six_pairs.py")))}


def _study_words(place: Scratch, seeds: int) -> tuple[object, ...]:
    """Four conditions, on 2,000 rows of 64 features in 20 classes."""
    rng, labels = np.random.default_rng(0), np.arange(2000) % 20
    features = rng.normal(size=(20, 64))[labels] + rng.normal(size=(2000, 64))
    np.savez(place.path / "features.npz", features=features.astype(np.float32), labels=labels)
    (place.path / "study.yaml").write_text(json.dumps({"base": SMALL_RUN, "seeds": seeds, "grid": GRID}))
    return "study", place.path / "study.yaml", "--data", place.path / "features.npz"


def study(place: Scratch) -> Figures:
    seconds = place.seconds(*_study_words(place, seeds=5))
    rows = csv.DictReader((place.out / "results.csv").read_text().splitlines())
    accuracies = [float(row["value"]) for row in rows if row["metric"] == "test_accuracy"]
    return {"seconds": seconds, "runs": len(accuracies), "accuracy": statistics.fmean(accuracies)}


@contextmanager
def one_busy_process() -> Iterator[None]:
    with scratch(OURS) as place, place.in_background("-c", "while True: pass"):
        yield


@contextmanager
def a_study() -> Iterator[None]:
    """One that outlasts whatever runs beside it, from when its workers are at work."""
    with (
        scratch(OURS) as place,
        place.in_background(*COMMAND, *_study_words(place, seeds=500), "--out", place.out) as process,
    ):
        while not any(place.out.glob("runs/*/*/results.json")):
            if process.poll() is not None:
                sys.exit("the study failed")
            time.sleep(0.5)
        yield


def _once(work: Work, checkout: Path) -> Figures:
    with scratch(checkout) as place:
        return work(place)


def in_turns(work: Work, baseline: Path | None, repeats: int) -> Figures:
    sides = {"ours": _ready(OURS)} | ({"peer": _ready(baseline)} if baseline else {})
    turns = [{side: _once(work, checkout) for side, checkout in sides.items()} for _ in range(repeats)]
    runs = {side: [turn[side] for turn in turns] for side in sides}
    ours, peer = ([run["seconds"] for run in runs.get(side, ())] for side in ("ours", "peer"))
    return compare(ours, peer) | {"runs": runs}


_ready = cache(checked)


def jobs(baseline: Path | None, data: Path | None, repeats: int) -> Jobs:
    baseline = baseline and _ready(baseline)
    mixed, measured = partial(population, "mixed", None), {}

    def against(work: Work) -> Figures:
        return in_turns(work, baseline, repeats)

    def mixed_cold() -> Figures:
        measured["quiet"] = against(mixed)
        return measured["quiet"]

    def beside(other: Callable[[], AbstractContextManager[None]]) -> Figures:
        if not measured:
            measured["quiet"] = in_turns(mixed, None, repeats)
        with other():
            busy = in_turns(mixed, None, repeats)
        quiet = measured["quiet"]["ours"]
        return busy | {"quiet": quiet, "times_slower": busy["ours"] / quiet}

    return {
        "mixed_cold": mixed_cold,
        "cub10_cold": needs_photographs(lambda path: against(partial(population, "cub10", path)), data),
        "six_pairs_step": partial(against, six_pairs),
        "small_study": partial(against, study),
        "listeners_cold": partial(against, partial(listeners, None)),
        "listeners_cub_cold": needs_photographs(lambda path: against(partial(listeners, path)), data),
        "mixed_beside_a_process": partial(beside, one_busy_process),
        "mixed_beside_a_study": partial(beside, a_study),
    }
