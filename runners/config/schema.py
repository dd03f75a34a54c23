"""Every config key, with its default and its meaning. Parts' own keys are with the parts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializeAsAny,
    model_validator,
)

from refpop.common.errors import suggest
from refpop.common.options import MAX_DISTRACTORS, AnyCase, Count, NonNegative, Positive, Share
from refpop.runners.config.data_schema import Data
from refpop.runners.config.own_parts import parts_in, short_name
from refpop.runners.config.parts import USUAL_DISTRACTORS, GameKeys, PairingKeys, Part, part_of
from refpop.runners.config.recipes import with_recipe
from refpop.runners.config.sections import Name, OneOrMore, Section, absolute, switch

MAX_AGENTS, MAX_STEPS = 1024, 10**9
# Each part's default is the first of its kind, which is only imported when a config is read.
FIRST: Any = Field(None, validate_default=True)
AnyPart = SerializeAsAny[Part]
Losses = Annotated[tuple[Annotated[AnyPart, part_of("losses")], ...], OneOrMore]


def _weights(value: str) -> str:
    return value.lower() if value.lower() in ("pretrained", "none") else absolute(value)


def _device(value: str) -> str:
    kind, colon, index = value.lower().partition(":")
    if kind not in ("auto", "cpu", "cuda", "mps") or (colon and (kind == "auto" or not index.isdecimal())):
        raise ValueError(f"'{value}' is not a device; use auto, cpu, cuda, cuda:N or mps")
    return value.lower()


Sampling = Annotated[Literal["uniform", "same_class", "other_classes"], AnyCase]
Limit = Annotated[Literal["colour_blind", "blurred", "colour_only", "shifted"], AnyCase]
Role = Annotated[Literal["sender", "receiver"], AnyCase]


class VisionKeys(Section):
    backbone: Annotated[str, AnyCase] | None = None
    """`small` or a timm model. By default `resnet18` for photographs and `small` for the scenes."""
    weights: Annotated[str, AfterValidator(_weights)] | None = None
    """`pretrained`, a weights file, or `none` to train on the spot. By default only `small` has `none`."""
    image_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """Pixels a side. By default, the backbone's own."""
    train: Annotated[Literal["last_block", "whole"], AnyCase] | None = None
    """What an encoder trains besides its head: `last_block` (the default) or `whole`."""
    sight: Annotated[tuple[Limit, ...], OneOrMore] | None = None
    """Limits on what it sees, applied in order: `colour_blind`, `blurred`, `colour_only`, `shifted`."""


class StartFrom(Section):
    run: Annotated[
        str,
        BeforeValidator(lambda path: fspath(path) if isinstance(path, PathLike) else path),
        AfterValidator(absolute),
    ]
    """The folder of an earlier run."""
    agent: Name
    """The name that the agent has there."""
    digest: str | None = None
    """A hash of that run's weights, which refpop fills in."""


class AgentKeys(Section):
    name: Name | None = None
    """By default, the encoder's type. With the run's seed, it decides the agent's own seed."""
    count: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 1
    """Several agents like this one, named `name-1`, `name-2` and so on."""
    roles: Annotated[tuple[Role, ...], OneOrMore, Field(min_length=1)] = ("sender", "receiver")
    """`sender`, `receiver` or both."""
    encoder: Annotated[AnyPart, part_of("encoder")] = FIRST
    """`convnet`, `protopnet`, `concept_whitening` or `precomputed`."""
    vision: VisionKeys = VisionKeys()
    """Overrides keys of the top-level `vision`."""
    components: Count | None = 64
    """Principal components of z that the agent is fed. `null` feeds it all of z."""
    standardise: bool = True
    """Whether z is centred and scaled first."""
    sender: Annotated[AnyPart, part_of("sender")] = FIRST
    """`lstm`, `gru`, `transformer`, or from z', `lsa` or `one_symbol`."""
    receiver: Annotated[AnyPart, part_of("receiver")] = FIRST
    """`lstm`, `gru` or `transformer`."""
    learner: Annotated[AnyPart, part_of("learner")] = FIRST
    """`gumbel` or `reinforce`."""
    sender_losses: Losses = ()
    """[Your own loss terms](extending.md#your-own-loss-term), which train its sender alone."""
    receiver_losses: Losses = ()
    """Likewise for its receiver."""
    player: Annotated[AnyPart, part_of("player")] | None = None
    """[A script or a policy](extending.md#a-player-without-weights) that plays its one role."""
    listener_model: Annotated[Literal[False, True, "told"], BeforeValidator(switch)] = False
    """`true` gives the sender an embedding of its partner, from their games. `told` tells it who listens."""
    learning_rate: Positive | None = None
    """Its own, in place of `train.learning_rate`."""
    update_probability: Share = 1.0
    """The chance that it learns from a step that it plays. With 0 it is frozen."""
    joins: Annotated[int, Field(ge=0)] = 0
    """It plays only after this many steps."""
    leaves: Count | None = None
    """It plays no more after this many steps."""
    imitates: str | None = None
    """A sender that it imitates when it joins."""
    start_from: StartFrom | None = None
    """`{run: PATH, agent: NAME}` [takes it from another run](runs.md#starting-from-another-run), trained."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for key in ("listener_model", "imitates"):
            if getattr(self, key) and "sender" not in self.roles:
                raise ValueError(f"'{self.names[0]}' has {key} and no sender; add that role")
        if self.player and (len(set(self.roles)) > 1 or self.listener_model or self.imitates):
            raise ValueError(
                f"'{self.names[0]}' has a player; give it one role, and no listener_model or imitates"
            )
        if self.player and self.start_from:
            raise ValueError(f"'{self.names[0]}' has a player, which has no weights; leave start_from out")
        if self.imitates and not self.joins:
            raise ValueError(f"'{self.names[0]}' would imitate an untrained sender; say when it joins")
        if self.leaves and self.leaves <= self.joins:
            raise ValueError(f"'{self.names[0]}' leaves before it joins; make leaves larger")
        return self

    @property
    def names(self) -> list[str]:
        name = (
            self.name
            or (self.start_from and self.start_from.agent)
            or short_name((self.player or self.encoder).type)
        )
        return [name] if self.count == 1 else [f"{name}-{number}" for number in range(1, self.count + 1)]


class Train(Section):
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = 800
    """In a step, every pair of that round plays one batch."""
    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """In place of `steps`: a pair plays this many games for each training view."""
    batch_size: Annotated[int, Field(ge=2, le=8192)] = 128
    """Games a pair plays in a step."""
    learning_rate: Positive = 3e-3
    """AdamW's."""
    learning_rate_decay: bool = True
    """Whether it falls to zero over the second half of training."""
    max_gradient_norm: Positive | None = 1.0
    """Each role's gradient is clipped to this."""
    weight_decay: NonNegative = 0.3
    """AdamW's."""
    feature_noise: NonNegative = 0.4
    """Gaussian noise on features, whose own spread is 1. Without it, long runs memorise a small set."""
    different_views: bool = False
    """Whether sender and receiver see different augmented views of an image."""
    log_every: Count = 10
    """Steps between points on the training curves."""
    validate_every: Count = 100
    """Steps between validations, each of which also saves a checkpoint."""
    patience: Count | None = None
    """Stop after this many validations in a row that do not beat the best."""
    cuda_graphs: bool = False
    """Whether a CUDA device [replays its steps](architecture.md#threads-and-cuda-graphs)."""

    @model_validator(mode="before")
    @classmethod
    def _steps_or_epochs(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "rank_among" in given:
            raise ValueError(
                "rank_among is gone; remove it, and set game.distractors to a number to train on that many, "
                "or to batch. evaluation.distractors sets the test"
            )
        if given.get("epochs") is None:
            return {key: value for key, value in given.items() if (key, value) != ("steps", None)}
        if given.get("steps") is not None:
            raise ValueError("steps and epochs both say how long to train; keep one")
        return given | {"steps": None}


class Evaluation(Section):
    distractors: Annotated[int, Field(ge=1, le=MAX_DISTRACTORS)] | None = None
    """In validation and test games. By default `game.distractors` if that is a number, or else 5."""
    sampling: Sampling | None = None
    """Where those come from. By default `game.sampling`."""
    validation_games: Annotated[int, Field(ge=1, le=100_000)] = 2000
    """Fixed games that choose the checkpoint."""
    test_games: Annotated[int, Field(ge=1, le=100_000)] = 5000
    """Fixed games that are reported."""
    practice_games: Annotated[int, Field(ge=1, le=100)] = 10
    """Games that a sender with a `listener_model` plays with a partner before it is scored."""
    practice_images: Annotated[Literal["train", "scored"], AnyCase] = "train"
    """What it practises on: `train` images, or the very ones that it is then `scored` on."""


class GenerationKeys(Section):
    every: Count | None = None
    """Every this many steps, the oldest agent's sender and receiver start again. It keeps its encoder."""
    at_once: Count = 1
    """How many start again each time."""
    among: Annotated[tuple[str, ...], OneOrMore] = ()
    """The names of those that take turns. By default, all."""
    imitate: bool = False
    """Whether a sender that starts again first imitates its former self."""
    imitation_steps: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Batches of 128 messages that an imitating sender learns from."""


class Setting(Section):
    """The keys that every command has."""

    seed: Annotated[int, Field(ge=0)] = 0
    """Decides the classes, splits, games, schedule and every agent's start."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """`fp32`, `bf16`, or `auto` for bf16 where the hardware has it."""
    data: Data = Data()
    vision: VisionKeys = VisionKeys()

    def vision_with(self, changes: VisionKeys) -> dict[str, Any]:
        """The top-level vision with these changes, and every default filled in."""
        given = self.vision.model_dump(exclude_none=True) | changes.model_dump(exclude_none=True)
        backbone = given.get("backbone", "resnet18" if self.data.path else "small")
        return {"backbone": backbone, "weights": "none" if backbone == "small" else "pretrained"} | given


@dataclass(frozen=True)
class Typed:
    tree: dict[str, Any] | None = field(default=None, compare=False)


class Config(Setting):
    recipe: Annotated[Literal["refpop", "paper", "paper_agents"], AnyCase] = "refpop"
    """Whose defaults: ours, the [`paper`](paper.md#the-paper-recipe)'s, or `paper_agents` on our encoders."""
    game: Annotated[SerializeAsAny[GameKeys], part_of("game")] = FIRST
    """The channel and the game, whose `type` is `discrimination` or [yours](extending.md#your-own-game)."""
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    pairing: Annotated[SerializeAsAny[PairingKeys], part_of("pairing")] = FIRST
    """Who meets whom: `round_robin`, `random`, `fixed`, `ring`, `small_world`, `communities` or `edges`."""
    generations: GenerationKeys = GenerationKeys()
    metrics: Annotated[tuple[Annotated[AnyPart, part_of("metrics")], ...], OneOrMore] = ()
    """[Your own](extending.md), beside the built-in ones."""
    callbacks: Annotated[tuple[Annotated[AnyPart, part_of("callbacks")], ...], OneOrMore] = ()
    """[Your own](extending.md), told of every logged step."""
    agents: tuple[AgentKeys, ...]
    """A list, each entry with the keys below."""

    _typed: Typed = PrivateAttr(Typed())

    @property
    def typed(self) -> dict[str, Any] | None:
        """Its keys as they were given, if an agent starts from another run."""
        return self._typed.tree

    def vision_of(self, keys: AgentKeys) -> dict[str, Any]:
        """An agent from another run sees as it did there, whatever the top-level vision."""
        if keys.start_from and keys.vision.backbone and keys.vision.weights:
            return keys.vision.model_dump(exclude_none=True)
        return self.vision_with(keys.vision)

    @cached_property
    def population(self) -> list[tuple[str, AgentKeys]]:
        return [(name, keys) for keys in self.agents for name in keys.names]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, (name, _) in enumerate(self.population)}

    @property
    def test_distractors(self) -> int:
        trained_on: Any = getattr(self.game, "distractors", "batch")
        return self.evaluation.distractors or (USUAL_DISTRACTORS if trained_on == "batch" else trained_on)

    @property
    def test_sampling(self) -> Sampling:
        return self.evaluation.sampling or getattr(self.game, "sampling", "uniform")

    def players(self, role: str) -> list[str]:
        return [name for name, keys in self.population if role in keys.roles]

    def own_parts(self) -> Iterator[str]:
        """The import paths in it."""
        yield from dict.fromkeys(part["type"] for part in parts_in(self))

    @model_validator(mode="wrap")
    @classmethod
    def _with_defaults(cls, given: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        """An agent's own keys win over those of the run that it starts from, and those over the recipe's."""
        if not isinstance(given, dict):
            return read(given)
        agents = given["agents"] if isinstance(given.get("agents"), list | tuple) else ()
        if not any(isinstance(entry, dict) and entry.get("start_from") for entry in agents):
            return read(with_recipe(given))
        from refpop.runners.config.sources import with_sources  # which imports this module

        config = read(with_recipe(with_sources(given)))
        config._typed = Typed(given)
        return config

    @model_validator(mode="after")
    def _can_play(self) -> Self:
        if (count := sum(keys.count for keys in self.agents)) > MAX_AGENTS:
            raise ValueError(f"agents: {count} agents are more than the limit of {MAX_AGENTS}")
        for name, uses in Counter(name for name, _ in self.population).items():
            if uses > 1:
                raise ValueError(
                    f"agents: {uses} agents are named '{name}'; give each its own name, or use count"
                )
        senders, receivers = self.players("sender"), self.players("receiver")
        if not senders or not receivers or len({*senders, *receivers}) < 2:
            raise ValueError(
                "agents: a game needs a sender and another agent's receiver; add an agent or a role"
            )
        self._check_names({"sender": set(senders), "receiver": set(receivers), "agent": set(self.numbers)})
        if self.game.continuous and any(keys.imitates or self.generations.imitate for keys in self.agents):
            raise ValueError("game.continuous: there are no symbols to imitate; turn either off")
        if self.train.different_views and self.data.views == 1:
            raise ValueError("train.different_views: this needs data.views of 2 or more")
        return self

    def _check_names(self, known: dict[str, set[str]]) -> None:
        named = [("generations.among", "agent", name) for name in self.generations.among]
        named += [("agents.imitates", "sender", keys.imitates) for keys in self.agents if keys.imitates]
        roles = {"held_out": ("sender", "receiver")}
        if ":" not in self.pairing.type:
            roles |= {"pairs": ("sender", "receiver"), "edges": ("agent", "agent")}
        for key, kinds in roles.items():
            for pair in getattr(self.pairing, key, None) or ():
                if not isinstance(pair, list | tuple) or len(pair) != 2:
                    raise ValueError(f"pairing.{key}: should be a list of pairs, like [[a, b]]")
                named += [(f"pairing.{key}", role, name) for role, name in zip(kinds, pair, strict=True)]
        for where, role, name in named:
            if name not in known[role]:
                raise ValueError(f"{where}: there is no {role} '{name}'; {suggest(name, known[role])}")
