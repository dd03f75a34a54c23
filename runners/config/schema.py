"""Every config key, with its default and its meaning. Imports nothing heavy, so errors come at once."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refpop.common.errors import suggest
from refpop.runners.config.data_schema import Data
from refpop.runners.config.own_parts import short_name
from refpop.runners.config.parts_schema import (
    ConvNetKeys,
    EncoderPart,
    GumbelKeys,
    LearnerPart,
    OwnOnly,
    PairingKeys,
    PairingPart,
    ReceiverPart,
    RecurrentKeys,
    SenderPart,
)
from refpop.runners.config.recipes import with_recipe
from refpop.runners.config.sections import (
    AnyCase,
    Count,
    Name,
    NonNegative,
    OneOrMore,
    OwnPart,
    Positive,
    Section,
    Share,
    absolute,
    switch,
)

MAX_AGENTS, MAX_STEPS, MAX_DISTRACTORS = 1024, 10**9, 4095
USUAL_DISTRACTORS = 5


def _weights(value: str) -> str:
    return value.lower() if value.lower() in ("pretrained", "none") else absolute(value)


def _device(value: str) -> str:
    kind, colon, index = value.lower().partition(":")
    if kind not in ("auto", "cpu", "cuda", "mps") or (colon and (kind == "auto" or not index.isdecimal())):
        raise ValueError(f"'{value}' is not a device; use auto, cpu, cuda, cuda:N or mps")
    return value.lower()


def _distractors(value: Any) -> Any:
    if str(value).lower() == "batch":
        return "batch"
    if not (str(value).isdecimal() and 1 <= int(value) <= MAX_DISTRACTORS):
        raise ValueError(f"should be batch, or a whole number from 1 to {MAX_DISTRACTORS}, not {value!r}")
    return int(value)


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


class AgentKeys(Section):
    name: Name | None = None
    """By default, the encoder's type. With the run's seed, it decides the agent's own seed."""
    count: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 1
    """Several agents like this one, named `name-1`, `name-2` and so on."""
    roles: Annotated[tuple[Role, ...], OneOrMore, Field(min_length=1)] = ("sender", "receiver")
    """`sender`, `receiver` or both."""
    encoder: EncoderPart = ConvNetKeys()
    """`convnet`, `protopnet`, `concept_whitening` or `precomputed`."""
    vision: VisionKeys = VisionKeys()
    """Overrides keys of the top-level `vision`."""
    components: Count | None = 64
    """Principal components of z that the agent is fed. `null` feeds it all of z."""
    standardise: bool = True
    """Whether z is centred and scaled first."""
    sender: SenderPart = RecurrentKeys()
    """`lstm`, `gru`, `transformer`, or from z', `lsa` or `one_symbol`."""
    receiver: ReceiverPart = RecurrentKeys()
    """`lstm`, `gru` or `transformer`."""
    learner: LearnerPart = GumbelKeys()
    """`gumbel` or `reinforce`."""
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

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for key in ("listener_model", "imitates"):
            if getattr(self, key) and "sender" not in self.roles:
                raise ValueError(f"'{self.names[0]}' has {key} and no sender; add that role")
        if self.imitates and not self.joins:
            raise ValueError(f"'{self.names[0]}' would imitate an untrained sender; say when it joins")
        if self.leaves and self.leaves <= self.joins:
            raise ValueError(f"'{self.names[0]}' leaves before it joins; make leaves larger")
        return self

    @property
    def names(self) -> list[str]:
        name = self.name or short_name(self.encoder.type)
        return [name] if self.count == 1 else [f"{name}-{number}" for number in range(1, self.count + 1)]


class Game(Section):
    distractors: Annotated[int | Literal["batch"], BeforeValidator(_distractors)] = "batch"
    """What agents train on: a number of candidates besides the target, or all the `batch`'s other images."""
    sampling: Sampling = "uniform"
    """Where they come from: `uniform`, `same_class` or `other_classes`. By class there are 5 by default."""
    vocab_size: Annotated[int, Field(ge=2, le=10_000)] = 100
    """Symbols, end-of-message included."""
    max_length: Annotated[int, Field(ge=1, le=100)] = 10
    """Most symbols in a message."""
    variable_length: bool = True
    """Whether symbol 0 ends a message."""
    length_cost: NonNegative = 0.0
    """Added to the sender's cost for each symbol."""
    noise: Share = 0.0
    """The chance that a word arrives as a uniformly drawn one, in training and in tests."""
    continuous: bool = False
    """Send `max_length` vectors of `vocab_size` real numbers: an upper reference. Learners play no part."""

    @model_validator(mode="before")
    @classmethod
    def _a_number_by_class(cls, given: Any) -> Any:
        by_class = isinstance(given, dict) and str(given.get("sampling", "uniform")).lower() != "uniform"
        return {"distractors": USUAL_DISTRACTORS} | given if by_class else given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.distractors == "batch" and self.sampling != "uniform":
            raise ValueError(f"a batch is drawn uniformly; give a number of distractors for {self.sampling}")
        if self.length_cost and not self.variable_length:
            raise ValueError("fixed-length messages cannot shorten by length_cost; set variable_length: true")
        if self.continuous and (self.noise or self.length_cost):
            raise ValueError("noise and length_cost need symbols; set continuous: false")
        return self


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


class Config(Setting):
    recipe: Annotated[Literal["refpop", "paper", "paper_agents"], AnyCase] = "refpop"
    """Whose defaults: ours, the [`paper`](paper.md#the-paper-recipe)'s, or `paper_agents` on our encoders."""
    game: Game = Game()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    pairing: PairingPart = PairingKeys()
    """Who meets whom: `round_robin`, `random`, `fixed`, `ring`, `small_world`, `communities` or `edges`."""
    generations: GenerationKeys = GenerationKeys()
    metrics: Annotated[tuple[OwnOnly, ...], OneOrMore] = ()
    """[Your own](extending.md), beside the built-in ones."""
    callbacks: Annotated[tuple[OwnOnly, ...], OneOrMore] = ()
    """[Your own](extending.md), told of every logged step."""
    agents: tuple[AgentKeys, ...]
    """A list, each entry with the keys below."""

    @cached_property
    def population(self) -> list[tuple[str, AgentKeys]]:
        return [(name, keys) for keys in self.agents for name in keys.names]

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, (name, _) in enumerate(self.population)}

    @property
    def test_distractors(self) -> int:
        trained_on = self.game.distractors
        return self.evaluation.distractors or (USUAL_DISTRACTORS if trained_on == "batch" else trained_on)

    @property
    def test_sampling(self) -> Sampling:
        return self.evaluation.sampling or self.game.sampling

    @property
    def held_out(self) -> list[tuple[str, str]]:
        return self.name_pairs("held_out")

    def name_pairs(self, key: str) -> list[tuple[str, str]]:
        """One of the pairing's lists of pairs. A user's pairing has no schema to check its `held_out`."""
        pairs = self.pairing.options.get(key, ())
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError(f"pairing.{key}: should be a list of pairs, like [[a, b]]")
        return [(str(first), str(second)) for first, second in pairs]

    def players(self, role: str) -> list[str]:
        return [name for name, keys in self.population if role in keys.roles]

    def own_parts(self) -> Iterator[str]:
        """The import paths in it."""
        parts = [self.pairing, *self.metrics, *self.callbacks]
        parts += [part for a in self.agents for part in (a.encoder, a.sender, a.receiver, a.learner)]
        yield from dict.fromkeys(part.type for part in parts if isinstance(part, OwnPart))

    @model_validator(mode="before")
    @classmethod
    def _recipe(cls, given: Any) -> Any:
        return with_recipe(given) if isinstance(given, dict) else given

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
        self._check_names({"sender": set(senders), "receiver": set(receivers), "agent": set(self.places)})
        if self.game.continuous and any(keys.imitates or self.generations.imitate for keys in self.agents):
            raise ValueError("game.continuous: there are no symbols to imitate; turn either off")
        if self.train.different_views and self.data.views == 1:
            raise ValueError("train.different_views: this needs data.views of 2 or more")
        return self

    def _check_names(self, known: dict[str, set[str]]) -> None:
        named = [("generations.among", "agent", name) for name in self.generations.among]
        named += [("agents.imitates", "sender", keys.imitates) for keys in self.agents if keys.imitates]
        roles = {"held_out": ("sender", "receiver")}
        if not isinstance(self.pairing, OwnPart):
            roles |= {"pairs": ("sender", "receiver"), "edges": ("agent", "agent")}
        for key, kinds in roles.items():
            for pair in self.name_pairs(key):
                named += [(f"pairing.{key}", role, name) for role, name in zip(kinds, pair, strict=True)]
        for where, role, name in named:
            if name not in known[role]:
                raise ValueError(f"{where}: there is no {role} '{name}'; {suggest(name, known[role])}")
