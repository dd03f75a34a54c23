"""Keys that can have no effect in a run. Changing one is an error, and a file that gives one is told so."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from refpop.common.errors import InputError
from refpop.common.hardware import CPU, Hardware
from refpop.envs.pairing import Pair
from refpop.populations.graphs import Graph
from refpop.runners.config.assembly import has_distractors
from refpop.runners.config.checks import measure_encoder
from refpop.runners.config.data_schema import FEATURES
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.origin import KeyPath
from refpop.runners.config.parts import OwnPart
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import AgentKeys, Config, Setting, VisionKeys

if TYPE_CHECKING:
    from refpop.datasets.imageset import ImageSet

Idle = Mapping[KeyPath, str]  # a key, or a section of them, with why it has no effect
Reasons = Iterator[tuple[str, str]]  # dotted keys, apart by spaces, with why


def idle_keys(config: Setting, images: "ImageSet", steps: int = 0) -> Idle:
    reasons = list(_of_data(config, images))
    if isinstance(config, ListenersConfig):
        reasons += _of_listeners(config)
    if isinstance(config, Config):
        meeting = _may_meet(config, steps)
        reasons += [*_of_population(config, steps), *_of_pairing(config, meeting)]
        for number, agent in enumerate(config.agents):
            for keys, why in (
                *_of_agent(agent, config, images, steps),
                *_of_learning(agent, config, meeting),
                *_of_components(number, config, images),
            ):
                reasons += [(f"agents.{number}.{key}", why) for key in keys.split()]
    return {
        tuple(int(part) if part.isdecimal() else part for part in key.split(".")): why
        for keys, why in reversed(reasons)
        for key in keys.split()
    }


def why_idle(path: KeyPath, idle: Idle) -> str | None:
    return next((idle[path[:end]] for end in range(1, len(path) + 1) if path[:end] in idle), None)


def idle_changes(config: Setting, idle: Idle) -> dict[str, str]:
    """Each `--set` that changed a key in vain, with the error. A key of several agents need matter to one."""
    faults = {}
    for typed, paths in (origin := config.origin).changes.items():
        if paths and not paths & origin.given:
            faults[typed] = f"{typed}: this can have no effect, because a later key replaces it; leave it out"
        # Whole agents are written like a file, and like a file may give keys that only other data need.
        whole = typed.lower().startswith("agents") and typed.count(".") < 2
        if whole and not all(why_idle(path, idle) for path in origin.replaced if path[0] == "agents"):
            continue
        for name, reasons in _by_name(paths, idle).items():
            if all(reasons):
                key = typed if name.count(".") <= typed.count(".") + 1 else name
                faults[typed] = f"{key}: this can have no effect, because {reasons[0]}; leave it out"
    return faults


def check_effects(config: Setting, idle: Idle) -> list[str]:
    """Refuses a change that has no effect. Returns lines that name such keys of the file."""
    for fault in idle_changes(config, idle).values():
        raise InputError(fault)
    return idle_notices(config, idle)


def idle_notices(config: Setting, idle: Idle) -> list[str]:
    names = defaultdict(list)
    changed = set().union(*config.origin.changes.values())
    for path in sorted(config.origin.given, key=str):
        shared = path in changed and not all(_by_name(frozenset(changed), idle)[_name(path)])
        if not shared and (why := why_idle(path, idle)):
            agent = (
                config.agents[int(path[1])] if isinstance(config, Config) and path[0] == "agents" else None
            )
            names[why].append(_name(path, agent.name or str(path[1]) if agent else ""))
    return [f"No effect here: {', '.join(keys)}, because {why}" for why, keys in names.items()]


def _name(path: KeyPath, agent: str = "*") -> str:
    return ".".join(agent if isinstance(part, int) else part for part in path).removesuffix(".type")


def _by_name(paths: frozenset[KeyPath], idle: Idle) -> dict[str, list[str | None]]:
    reasons = defaultdict(list)
    for path in sorted(paths, key=str):
        reasons[_name(path)].append(why_idle(path, idle))
    return reasons


def _of_data(config: Setting, images: "ImageSet") -> Reasons:
    if images.arrays:
        yield "vision data.views data.decoder", FEATURES
    if {"Layout: a flat folder", "Layout: a folder for each class"}.intersection(images.account):
        yield "data.labels.image data.labels.label data.labels.split", "no table of labels was read"
    if images.drawn:
        yield "data.decoder", "the scenes are drawn, not decoded"
    if images.labelled:
        yield "data.clusters", "the data have classes of their own"
    else:
        yield "data.max_classes", "the data have no classes"
    if (config.data.clusters or 0) > (trained_on := len(images.splits["train"])):
        yield "data.clusters", f"there are only {trained_on} training images"
    # A file's ceiling is there for any data, and raising one that left classes out has an effect.
    classes, before = len(images.class_names), str(config.origin.replaced.get(("data", "max_classes"), 0))
    if (config.data.max_classes or 0) > classes and not (before.isdecimal() and int(before) < classes):
        yield "data.max_classes", f"the data have only {classes} classes"


def _of_population(config: Config, steps: int) -> Reasons:
    agents, generations = config.agents, config.generations
    yield (
        ("train.steps", "train.epochs is set")
        if config.train.epochs
        else ("train.epochs", "train.steps is set")
    )
    for key in VisionKeys.model_fields:
        if all(each.player or each.start_from or getattr(each.vision, key) is not None for each in agents):
            yield f"vision.{key}", "every agent has its own"
    learning = [agent for agent in agents if agent.update_probability and not agent.player]
    imitating = generations.imitate or any(agent.imitates for agent in agents)
    if not learning:
        how = "train.learning_rate_decay train.max_gradient_norm train.weight_decay train.feature_noise"
        yield f"{how} train.batch_size train.different_views", "no agent learns from its games"
        if config.evaluation.distractors:
            yield "game.distractors", "no agent learns from its games"
    if all(agent.learning_rate for agent in (agents if imitating else learning)):
        yield "train.learning_rate", "every agent that learns has its own"
    receivers = set(config.players("receiver"))
    heard = [agent for agent in learning if "sender" in agent.roles and receivers - {agent.names[0]}]
    if all(map(_only_names, heard)):
        yield "game.length_cost", "no sender learns from its games"
    if not any(agent.listener_model is True for agent in agents):
        yield "evaluation.practice_games evaluation.practice_images", "no sender has listener_model: true"
    if not has_distractors(config):
        yield "evaluation.distractors evaluation.sampling", "this game deals its own test games"
    if (config.train.patience or 0) * config.train.validate_every >= steps - config.train.validate_every:
        yield "train.patience", f"the run has only {steps} steps"
    if config.train.cuda_graphs and Hardware.choose(config.device).device.type != "cuda":
        yield "train.cuda_graphs", "the run is not on a CUDA device"
    if config.game.continuous:
        yield "game.variable_length metrics", "a continuous channel has no symbols"
    if config.game.noise and config.game.vocab_size - config.game.variable_length < 2:
        yield "game.noise", "there is one word, so no other can take its place"
    renewing = generations.every is not None and generations.every < steps
    if not renewing:
        why = f"the run has only {steps} steps" if generations.every else "generations.every is not set"
        yield "generations.every generations.at_once generations.among generations.imitate", why
    among = set(generations.among or config.numbers)
    if generations.at_once > len(among):
        yield "generations.at_once", f"only {len(among)} can start again"
    if not (speaking := among.intersection(config.players("sender"))):
        yield "generations.imitate", "no sender starts again"
    if not (renewing and generations.imitate and speaking) and not any(agent.imitates for agent in agents):
        yield "generations.imitation_steps", "no sender imitates"


def _may_meet(config: Config, steps: int) -> set[Pair] | None:
    """The pairs of the pairing's graph, held out or not. None if it has no graph."""
    whole = config.model_copy(update={"pairing": config.pairing.model_copy(update={"held_out": ()})})
    if isinstance(config.pairing, OwnPart):
        return None
    if not isinstance(graph := (schedule := make_schedule(whole, steps)).pairing, Graph):
        return None
    return {(s, r) for s in schedule.senders for r in schedule.receivers if graph.allowed[s, r]}


def _of_pairing(config: Config, meeting: set[Pair] | None) -> Reasons:
    held_out = {(config.numbers[s], config.numbers[r]) for s, r in config.pairing.held_out if s != r}
    if config.pairing.held_out and not (held_out if meeting is None else held_out & meeting):
        yield "pairing.held_out", "this pairing never joins those pairs anyway"
    if config.pairing.type in ("ring", "small_world"):
        agents, neighbours = len(config.population), config.pairing.options["neighbours"]
        if neighbours > agents // 2:
            yield "pairing.neighbours", f"a ring of {agents} has only {agents // 2} on each side"
        if 2 * neighbours >= agents - 1:
            yield "pairing.rewiring", "every agent is already every other's neighbour"
    if len(config.population) == 2 and not isinstance(config.pairing, OwnPart):
        chosen = "" if config.pairing.options.get("pairs") else "pairing.type "
        yield f"{chosen}pairing.neighbours pairing.rewiring", "two agents can only meet each other"


def _of_agent(agent: AgentKeys, config: Config, images: "ImageSet", steps: int) -> Reasons:
    if agent.player:
        networks = (
            "encoder vision components standardise sender receiver learner sender_losses receiver_losses"
        )
        yield f"{networks} learning_rate update_probability", "that agent is a player without weights"
    if images.arrays:
        yield "vision" if agent.encoder.type == "precomputed" else "vision encoder", FEATURES
    if agent.encoder.type == "protopnet" and getattr(agent.encoder, "published", False):
        yield "encoder.start", "the published ProtoPNet always starts at random"
    if "sender" not in agent.roles:
        yield "sender learner sender_losses", "that agent has no sender"
    if "receiver" not in agent.roles:
        yield "receiver receiver_losses", "that agent has no receiver"
    if config.game.continuous:
        yield "learner", "nothing is sampled on a continuous channel"
    if _only_names(agent):
        alone = "" if "receiver" in agent.roles else " components learning_rate update_probability"
        yield (
            f"learner sender_losses{alone}",
            "a one_symbol sender only names a concept, and has nothing to learn",
        )
    if agent.leaves and agent.leaves >= steps:
        yield "leaves", f"the run has only {steps} steps"


def _only_names(agent: AgentKeys) -> bool:
    return agent.sender.type == "one_symbol" and not agent.listener_model


def _of_learning(agent: AgentKeys, config: Config, meeting: set[Pair] | None) -> Reasons:
    rate = "" if agent.imitates or config.generations.imitate else " learning_rate"
    if not agent.update_probability:
        learner = "" if isinstance(agent.learner, OwnPart) else " learner"
        yield f"sender_losses receiver_losses{learner}{rate}", "that agent's update_probability is 0"
    if meeting is not None:
        numbers = {config.numbers[name] for name in agent.names}
        speaks, listens = (any(pair[side] in numbers for pair in meeting) for side in (0, 1))
        if not speaks and "sender" in agent.roles:
            yield "learner sender_losses", "the pairing gives that sender no partner"
        if not listens and "receiver" in agent.roles:
            yield "receiver_losses", "the pairing gives that receiver no partner"
        if not speaks and not listens:
            yield f"update_probability{rate}", "the pairing gives that agent no partner"


def _of_components(number: int, config: Config, images: "ImageSet") -> Reasons:
    """Finding the width of z means building the encoder, so only where the key was given."""
    agent = config.agents[number]
    if not agent.components or ("agents", number, "components") not in config.origin.given:
        return
    if not agent.player and (images.arrays or (images.labelled and not isinstance(agent.encoder, OwnPart))):
        width = measure_encoder(Encoders.of(config, images, CPU)[config.numbers[agent.names[0]]]).features
        if agent.components > width:
            yield "components", f"z has only {width} features, and no more components than that"


def _of_listeners(config: ListenersConfig) -> Reasons:
    policies = set(config.policies)
    embedding = policies & {"epsilon_greedy", "active", "random_sampling"}
    yield "data.clusters", "the attribute game finds no clusters of images"
    if config.listeners.by == "type":
        yield "listeners.clusters listeners.hard_share", "there is a cluster for each type of attribute"
    if not embedding and "no_embedding" not in policies:
        yield "speaker", "none of the policies learns"
    if not embedding:
        yield "speaker.hidden evaluation.cluster_episodes", "none of the policies has an embedding"
    if not policies & {"epsilon_greedy", "no_embedding"}:
        yield "speaker.epsilon", "none of the policies is epsilon-greedy"
