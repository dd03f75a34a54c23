"""Prints the seconds of a step of six default agents, for the refpop that it imports: today's, or 0.1's."""

import importlib
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

IMAGES, FEATURES, STEPS = 3000, 64, 1000
WARM_UP, TIMED = 5, 40
KEYS = {"agents": [{"count": 6}], "train": {"steps": STEPS}}


def named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"refpop.{module}"), name)


def trainer_of_release(views: Any) -> Any:
    config = named("runners.config", "validate")(named("runners.schema", "Config"), KEYS)
    make = named("runners.assembly", "make_agent")
    agents = [make(config, name, keys, torch.randn(IMAGES, FEATURES)) for name, keys in config.population]
    return named("runners.arena", "Arena")(config, views, named("agents.hardware", "CPU")).trainer(agents)


def trainer_of_today(views: Any) -> Any:
    from refpop.agents.perception import Table
    from refpop.common.hardware import CPU
    from refpop.runners.config.assembly import make_agent, make_game, make_trainer
    from refpop.runners.config.encoders import Encoders
    from refpop.runners.config.reading import validate
    from refpop.runners.config.scheduling import make_schedule
    from refpop.runners.config.schema import Config

    config = validate(Config, KEYS)
    agents = [make_agent(config, n, Table(torch.randn(IMAGES, FEATURES))) for n in config.numbers.values()]
    game = make_game(Encoders(config, views, CPU))
    return make_trainer(config, agents, game, make_schedule(config, STEPS), CPU)


def seconds_a_step() -> float:
    rows = np.arange(IMAGES)
    splits = dict.fromkeys(("train", "val", "test"), rows)
    images = named("datasets.imageset", "ImageSet")([None] * IMAGES, rows % 10, [], splits, rows)
    released = Path(named("runners", "__file__")).with_name("arena.py").exists()
    trainer = (trainer_of_release if released else trainer_of_today)(
        named("datasets.views", "Views")(images, 1)
    )
    seconds = []
    for step in range(WARM_UP + TIMED):
        began = time.perf_counter()
        trainer.step(step)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[WARM_UP:])


if __name__ == "__main__":
    print(seconds_a_step())
