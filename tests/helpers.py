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

from refpop.common.hardware import CPU
from refpop.datasets.imageset import ImageSet
from refpop.datasets.scenes import FACTORS, Scene
from refpop.datasets.views import Views
from refpop.runners.cli import main
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import make_agent
from refpop.runners.config.reading import validate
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


def toy_population(agents, hardware=CPU, images=360, **keys):
    """An arena and agents that see 12 distinct clusters, each through its own random projection."""
    rng = np.random.default_rng(0)
    labels = np.arange(images) % 12
    meanings = rng.normal(size=(12, 8))[labels] + 0.1 * rng.normal(size=(images, 8))
    splits = dict(
        zip(
            ("train", "val", "test"),
            np.split(np.arange(images), [images * 4 // 6, images * 5 // 6]),
            strict=True,
        )
    )
    images = ImageSet([None] * images, labels, [], splits, splits["test"])
    config = validate(Config, {"agents": agents, **keys})
    tables = (torch.tensor(meanings @ rng.normal(size=(8, 16)) / 3).float() for _ in config.population)
    population = [
        make_agent(config, name, entry, table.to(hardware.device))
        for (name, entry), table in zip(config.population, tables, strict=True)
    ]
    return Arena(config, Views.of(images, 1), hardware), population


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
