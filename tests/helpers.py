import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from refpop.agents.hardware import CPU
from refpop.datasets.imageset import ImageSet
from refpop.datasets.scenes import FACTORS, Scene
from refpop.datasets.views import Views
from refpop.runners.assembly import Arena, make_agent
from refpop.runners.cli import main
from refpop.runners.config import validate

ROOT = Path(__file__).parent.parent


def write_folder(root, classes, per_class, first_take=0):
    """A folder per class, of PNG files that differ in colour by class."""
    for colour in FACTORS["colour"][:classes]:
        (root / colour).mkdir(parents=True, exist_ok=True)
        looks = itertools.cycle(itertools.product(FACTORS["place"], FACTORS["shape"]))
        for take, (place, shape) in zip(range(first_take, first_take + per_class), looks, strict=False):
            Scene(shape, colour, "large", "solid", place, take).open(32).save(root / colour / f"{take}.png")
    return root


def run_command(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["train", *map(str, arguments)])
    return stopped.value.code


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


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
    config = validate({"agents": agents, **keys})
    tables = (torch.tensor(meanings @ rng.normal(size=(8, 16)) / 3).float() for _ in config.population)
    population = [
        make_agent(config, name, entry, table.to(hardware.device))
        for (name, entry), table in zip(config.population, tables, strict=True)
    ]
    return Arena(config, Views.of(images, 1), hardware), population


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])
