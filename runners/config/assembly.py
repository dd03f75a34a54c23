"""From a config to the library's objects: its game, agents, trainer and exams."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from inspect import signature
from typing import Any

import torch

from refpop.agents.agent import Agent
from refpop.agents.listener_model import ListenerModel
from refpop.agents.perception import Perception
from refpop.common.hardware import Hardware
from refpop.envs.channel import Channel
from refpop.populations.evaluation import Exam
from refpop.populations.games.base import Game
from refpop.populations.games.discrimination import Discrimination
from refpop.populations.items import Items
from refpop.populations.language import Metric
from refpop.populations.rounds import Training
from refpop.populations.schedule import Schedule
from refpop.populations.training import Trainer
from refpop.runners.callbacks import Callback
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.own_parts import load_part, short_name
from refpop.runners.config.players import Observations, guest
from refpop.runners.config.schema import Config
from refpop.runners.store.migrations import format_of


def make_channel(config: Config) -> Channel:
    game = config.game
    variable = game.variable_length and not game.continuous
    return Channel(game.vocab_size, game.max_length, variable, game.noise, game.continuous)


def has_distractors(config: Config) -> bool:
    """Whether `evaluation` can say what its game's test is."""
    kind = config.game.load()
    takes = signature(kind).parameters.values()
    passes_on = issubclass(kind, Discrimination) and any(each.kind is each.VAR_KEYWORD for each in takes)
    return passes_on or any(each.name == "test_distractors" for each in takes)


def make_game(encoders: Encoders, config: Config | None = None) -> Game:
    """On the encoders' images and device, by their config or another."""
    config, images = config or encoders.config, encoders.images
    items = Items(
        torch.from_numpy(images.labels),
        {name: torch.from_numpy(members) for name, members in images.splits.items()},
        None if images.attributes is None else torch.from_numpy(images.attributes),
        torch.from_numpy(encoders.views.rows_of_image),
        # Format 1 dealt its games by the clusters that it found, too.
        images.labelled or bool(encoders.saved and format_of(encoders.saved.path) == 1),
    )
    test = {"test_distractors": config.evaluation.distractors, "test_sampling": config.evaluation.sampling}
    game: Game = config.game.bound()(
        items.to(encoders.hardware.device), **(test if has_distractors(config) else {})
    )
    return game


def make_agent(config: Config, number: int, perception: Perception, born: int = 0) -> Agent:
    """Untrained, on the CPU, and without the heads that a game may need."""
    name, keys = config.population[number]
    told_among = len(config.population) if keys.listener_model == "told" else 0
    return Agent.build(
        name,
        perception,
        make_channel(config),
        sender=keys.sender.bound() if "sender" in keys.roles else None,
        receiver=keys.receiver.bound() if "receiver" in keys.roles else None,
        learner=keys.learner.bound(),
        listener_model=partial(ListenerModel, told_among=told_among) if keys.listener_model else None,
        seed=config.seed,
        born=born,
        learning_rate=keys.learning_rate,
        update_probability=keys.update_probability,
        sender_losses=[part.bound() for part in keys.sender_losses],
        receiver_losses=[part.bound() for part in keys.receiver_losses],
        number=number,
        encoder_kind=short_name(keys.encoder.type),
    )


def make_agents(encoders: Encoders, game: Game, numbers: Iterable[int] | None = None) -> list[Agent]:
    """Untrained, but their encoders are trained and run here unless the cache has them."""
    chosen = range(len(encoders.config.population)) if numbers is None else list(numbers)
    encoders.prepare(chosen)
    return [
        game.equip(_seeing(encoders, number).to(encoders.hardware.device), encoders.config.seed)
        for number in chosen
    ]


def _seeing(encoders: Encoders, number: int) -> Agent:
    config, features = encoders.config, encoders[number]
    if isinstance(features, Observations):
        name, keys = config.population[number]
        agent = guest(name, features.partner, keys.roles[0], encoders.views, make_channel(config))
        return replace(agent, number=number)
    agent = make_agent(config, number, features.perception())
    return replace(agent, encoder_kind="precomputed") if encoders.images.arrays else agent


def newborn(config: Config, game: Game, agent: Agent, step: int = 0) -> Agent:
    """An untrained agent like this one, which sees as it does."""
    if config.population[agent.number][1].player:
        return agent
    fresh = make_agent(config, agent.number, agent.perception, step).to(agent.device)
    return replace(game.equip(fresh, config.seed + step), encoder_kind=agent.encoder_kind)


def make_trainer(
    config: Config, agents: Sequence[Agent], game: Game, schedule: Schedule, hardware: Hardware
) -> Trainer:
    keys: dict[str, Any] = config.train.model_dump() | {
        "length_cost": config.game.length_cost,
        "practice_games": config.evaluation.practice_games,
    }
    training = Training(**{field.name: keys[field.name] for field in fields(Training)})
    return Trainer(
        agents,
        game,
        schedule,
        training,
        hardware,
        lambda number, step: newborn(config, game, agents[number], step),
    )


def make_exam(config: Config, game: Game, split: str) -> Exam:
    keys = config.evaluation
    games = keys.test_games if split == "test" else keys.validation_games
    return Exam(
        game,
        split,
        games,
        config.seed,
        keys.practice_games,
        "train" if keys.practice_images == "train" else split,
    )


def make_metrics(config: Config) -> dict[str, Metric]:
    return {short_name(part.type): part.bound() for part in config.metrics}


def make_callbacks(config: Config | ListenersConfig) -> list[Callback]:
    """Python callers may pass one that they have already built."""
    callbacks = []
    for part in config.callbacks:
        if not isinstance(built := part.load(), Callback):
            load_part(part.type, "callbacks", Callback)
            built = part.bound()()
        callbacks.append(built)
    return callbacks
