import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
import torch
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, render_test, seed_test
from pettingzoo.test.state_test import state_test
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from refpop.agents.perception import Table
from refpop.common.hardware import CPU
from refpop.datasets.imageset import ImageSet
from refpop.datasets.scenes import FACTORS, Scene
from refpop.datasets.views import Views
from refpop.runners.cli import main
from refpop.runners.config.assembly import make_agent, make_exam, make_game, make_trainer
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.reading import validate
from refpop.runners.config.scheduling import make_schedule, steps_of
from refpop.runners.config.schema import Config

ROOT = Path(__file__).parent.parent
# Senders and receivers do different things, and one with no game is shown zeros.
EXPECTED_WARNINGS = pytest.mark.filterwarnings(
    "error",
    "ignore:The class of (observation|action) spaces is different",
    "ignore:(Observation|Action) space for each agent probably should be",
    "ignore:Agents have different (observation|action) space sizes",
    "ignore:Observation is not a NumPy array",
    "ignore:Observation numpy array is all zeros",
)


def write_folder(root, classes, per_class, first_take=0):
    """A folder per class, of PNG files that differ in colour by class."""
    for colour in FACTORS["colour"][:classes]:
        (root / colour).mkdir(parents=True, exist_ok=True)
        looks = itertools.cycle(itertools.product(FACTORS["place"], FACTORS["shape"]))
        for take, (place, shape) in zip(range(first_take, first_take + per_class), looks, strict=False):
            Scene(shape, colour, "large", "solid", place, take).open(32).save(root / colour / f"{take}.png")
    return root


def run_command(*arguments, command="train"):
    with pytest.raises(SystemExit) as stopped:
        main([command, *map(str, arguments)])
    return stopped.value.code


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


def events_of(folder):
    return EventAccumulator(str(folder), purge_orphaned_data=False).Reload()


def run_pettingzoo_suites(name, **settings):
    turns, phases = (partial(pettingzoo.make, kind, name, **settings) for kind in ("aec", "parallel"))
    api_test(turns(), num_cycles=30)
    parallel_api_test(phases(), num_cycles=30)
    seed_test(turns, num_cycles=30)
    parallel_seed_test(phases, num_cycles=30)
    state_test(turns(), phases())
    render_test(turns)


class Toy:
    """What a config makes of some items, with no encoders."""

    def __init__(self, config, images, hardware):
        self.config, self.hardware = config, hardware
        self.game = make_game(Encoders(config, Views.of(images, 1), hardware))
        self.schedule = make_schedule(config, steps_of(config, len(images.splits["train"])))

    def trainer(self, agents):
        return make_trainer(self.config, agents, self.game, self.schedule, self.hardware)

    def exam(self, split):
        return make_exam(self.config, self.game, split)


def toy_population(agents, hardware=CPU, images=360, classes=12, spread=0.1, **keys):
    """A `Toy` and agents that see clusters of items, each through its own random projection."""
    rng = np.random.default_rng(0)
    labels = np.arange(images) % classes
    meanings = rng.normal(size=(classes, 8))[labels] + spread * rng.normal(size=(images, 8))
    parts = np.split(np.arange(images), [images * 4 // 6, images * 5 // 6])
    splits = dict(zip(("train", "val", "test"), parts, strict=True))
    config = validate(Config, {"agents": agents, **keys})
    tables = (torch.tensor(meanings @ rng.normal(size=(8, 16)) / 3).float() for _ in config.population)
    population = [make_agent(config, n, Table(table)).to(hardware.device) for n, table in enumerate(tables)]
    return Toy(config, ImageSet([None] * images, labels, [], splits, splits["test"]), hardware), population


# Few classes, whose members differ as much as they do. Naming the class wins 0.57, so agents must say more.
VARIED = {"images": 1440, "classes": 4, "spread": 1.0}


def class_naming(toy):
    """What naming the class wins in the test."""
    return toy.game.controls(toy.exam("test").deals)["class_naming"]


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def write_features(path, rows=360, **more):
    """Twelve clusters, as a file that stands in for images."""
    rng, labels = np.random.default_rng(0), np.arange(rows) % 12
    features = rng.normal(size=(12, 16))[labels] + 0.3 * rng.normal(size=(rows, 16))
    np.savez(path, **{"features": features, "labels": labels, **more})
    return path


def quick_keys(**keys):
    """A config for `write_features` that trains in about a second."""
    return {
        "game": {"vocab_size": 12, "max_length": 2},
        "train": {"steps": 60, "batch_size": 48, "learning_rate": 0.01, "validate_every": 30},
        "evaluation": {"validation_games": 300, "test_games": 1000},
        "agents": [{"name": "a", "count": 2}],
        **keys,
    }
