"""From a config's `pairing` and `generations` to a schedule."""

import itertools
from collections import defaultdict
from functools import partial

from refpop.common.errors import InputError
from refpop.common.seeds import derive_seed
from refpop.envs.pairing import Pair, Pairing, round_robin
from refpop.populations import graphs
from refpop.populations.generations import Birth, Generations
from refpop.populations.schedule import Schedule
from refpop.runners.config.own_parts import load_part
from refpop.runners.config.schema import Config
from refpop.runners.config.sections import OwnPart

MAX_BIRTHS = 100_000


def make_schedule(config: Config, steps: int) -> Schedule:
    senders, receivers = (
        [config.places[name] for name in config.players(role)] for role in ("sender", "receiver")
    )
    held_out, train = frozenset(_by_place(config, "held_out")), config.train
    pairing, generations = _pairing(config, held_out), _generations(config, steps)
    return Schedule(
        steps,
        train.batch_size,
        pairing,
        senders,
        receivers,
        config.seed,
        held_out,
        generations,
        train.learning_rate_decay,
    )


def _by_place(config: Config, key: str) -> list[Pair]:
    return [(config.places[first], config.places[second]) for first, second in config.name_pairs(key)]


def _pairing(config: Config, held_out: frozenset[Pair]) -> Pairing:
    part, count = config.pairing, len(config.population)
    options = {key: value for key, value in part.options.items() if key != "held_out"}
    if isinstance(part, OwnPart):
        return partial(load_part(part.type, "pairing"), **options)
    match part.type:
        case "round_robin":
            return round_robin
        case "random":
            allowed = graphs.everyone(count)
        case "fixed":
            allowed = _by_place(config, "pairs") or _paired_off(config)
        case "ring" | "small_world":
            seed = derive_seed(config.seed, "graph")
            allowed = graphs.small_world(count, options["neighbours"], options.get("rewiring", 0), seed)
        case "communities":
            allowed = graphs.communities(count, **options)
        case _:
            allowed = graphs.both_ways(_by_place(config, "edges"))
    return graphs.Graph(set(allowed) - held_out, count)


def _paired_off(config: Config) -> list[Pair]:
    """The nth sender with the nth receiver or, if all have both roles, each two neighbours."""
    senders, receivers = (
        [config.places[name] for name in config.players(role)] for role in ("sender", "receiver")
    )
    if senders == receivers and len(senders) % 2 == 0:
        return graphs.both_ways(zip(senders[::2], senders[1::2], strict=True))
    if len(senders) != len(receivers) or set(senders) & set(receivers):
        raise InputError("pairing: these agents do not pair off evenly; list them under pairing.pairs")
    return list(zip(senders, receivers, strict=True))


def _generations(config: Config, steps: int) -> Generations:
    keys, lives, births = config.generations, {}, defaultdict(list)
    for place, (name, agent) in enumerate(config.population):
        if agent.joins >= steps:
            raise InputError(f"agents: '{name}' joins after {agent.joins} steps, and there are only {steps}")
        if agent.joins or agent.leaves:
            lives[place] = range(agent.joins, agent.leaves or steps)
        if agent.joins:
            births[agent.joins].append(
                Birth(place, config.places[agent.imitates] if agent.imitates else None)
            )
    generations = Generations(lives, births, keys.imitation_steps)
    times = range(keys.every or steps, steps, keys.every or steps)
    if len(times) > MAX_BIRTHS:
        raise InputError(f"generations.every: that makes more than the limit of {MAX_BIRTHS:,} generations")
    born = {config.places[name]: 0 for name in keys.among or config.places}
    born |= {place: life.start for place, life in lives.items() if place in born}
    for step in times:
        oldest = (place for place in sorted(born, key=born.__getitem__) if generations.present(place, step))
        for place in list(itertools.islice(oldest, keys.at_once)):
            imitates = keys.imitate and "sender" in config.population[place][1].roles
            births[step].append(Birth(place, place if imitates else None))
            born[place] = step
    return generations
