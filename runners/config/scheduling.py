"""From a config's `pairing` and `generations` to a schedule."""

import itertools
import math
from collections import defaultdict

from refpop.common.errors import InputError
from refpop.populations.generations import Birth, Generations
from refpop.populations.graphs import Roster
from refpop.populations.schedule import Schedule
from refpop.runners.config.parts import OwnPart
from refpop.runners.config.schema import Config

MAX_BIRTHS = 100_000


def make_schedule(config: Config, steps: int) -> Schedule:
    senders, receivers = (
        [config.numbers[name] for name in config.players(role)] for role in ("sender", "receiver")
    )
    roster, part = Roster(list(config.numbers), senders, receivers, seed=config.seed), config.pairing
    roster = roster._replace(held_out=frozenset(roster.numbered(part.held_out)))
    pairing = part.bound() if isinstance(part, OwnPart) else part.bound()(roster)
    train, generations = config.train, _generations(config, steps)
    return Schedule(
        steps,
        train.batch_size,
        pairing,
        senders,
        receivers,
        config.seed,
        roster.held_out,
        generations,
        train.learning_rate_decay,
    )


def steps_of(config: Config, training_views: int) -> int:
    train = config.train
    return train.steps or math.ceil((train.epochs or 0) * training_views / train.batch_size)


def _generations(config: Config, steps: int) -> Generations:
    keys, lives, births = config.generations, {}, defaultdict(list)
    for number, (name, agent) in enumerate(config.population):
        if agent.joins >= steps:
            raise InputError(f"agents: '{name}' joins after {agent.joins} steps, and there are only {steps}")
        if agent.joins or agent.leaves:
            lives[number] = range(agent.joins, agent.leaves or steps)
        if agent.joins:
            births[agent.joins].append(
                Birth(number, config.numbers[agent.imitates] if agent.imitates else None)
            )
    generations = Generations(lives, births, keys.imitation_steps)
    times = range(keys.every or steps, steps, keys.every or steps)
    if len(times) > MAX_BIRTHS:
        raise InputError(f"generations.every: that makes more than the limit of {MAX_BIRTHS:,} generations")
    born = {config.numbers[name]: 0 for name in keys.among or config.numbers}
    born |= {number: life.start for number, life in lives.items() if number in born}
    for step in times:
        oldest = (
            number for number in sorted(born, key=born.__getitem__) if generations.present(number, step)
        )
        for number in list(itertools.islice(oldest, keys.at_once)):
            imitates = keys.imitate and "sender" in config.population[number][1].roles
            births[step].append(Birth(number, number if imitates else None))
            born[number] = step
    return generations
