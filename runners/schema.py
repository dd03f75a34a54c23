"""Every config key, with its default and its meaning. Imports nothing heavy, so errors come at once."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from refpop.datasets.errors import suggest

MAX_AGENTS = 1024


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _weights(value: str) -> str:
    return value.lower() if value.lower() in ("pretrained", "none") else _absolute(value)


def _device(value: str) -> str:
    kind, colon, index = value.lower().partition(":")
    if kind not in ("auto", "cpu", "cuda", "mps") or (colon and (kind == "auto" or not index.isdecimal())):
        raise ValueError(f"'{value}' is not a device; use auto, cpu, cuda, cuda:N or mps")
    return value.lower()


def _switch(value: Any) -> Any:
    return (
        {"true": True, "yes": True, "false": False, "no": False}.get(value.lower(), value.lower())
        if isinstance(value, str)
        else value
    )


def _printable(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} is blank or holds a control character; use printable text")
    return name


AnyCase = BeforeValidator(_lower)
OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Limit = Annotated[Literal["colour_blind", "blurred", "colour_only", "shifted"], AnyCase]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggest(str(key), cls.model_fields)}")
        return given


class Component(Section):
    """A part chosen by `type`. Its other keys are the arguments of the class that the type names."""

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type"})


def one_of(*kinds: type[Component]) -> BeforeValidator:
    """Lets a component be a bare name, or a mapping whose `type` defaults to the first kind."""
    names = [name for kind in kinds for name in get_args(kind.model_fields["type"].annotation)]

    def expand(given: Any) -> Any:
        given = {"type": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        name = str(given.get("type", names[0])).lower()
        if name not in names:
            raise ValueError(f"unknown type '{name}'; {suggest(name, names)}")
        return {**given, "type": name}

    return BeforeValidator(expand)


class Data(Section):
    path: Annotated[str, AfterValidator(_absolute)] | None = None
    """The image folder. Without one, the drawn scenes."""
    max_classes: Annotated[int, Field(ge=2)] | None = None
    """Keep at most this many classes, drawn by the seed."""
    split: Annotated[Literal["auto", "image", "class"], AnyCase] = "auto"
    """Hold out images or whole classes. `auto` keeps the folder's own split, or else splits by image."""
    views: Annotated[int, Field(ge=1, le=100)] | None = None
    """Views of each training image, the plain one included. By default, enough for 1,400 in all, up to 10."""
    decoder: Annotated[Literal["auto", "pillow", "dali", "dali_cpu"], AnyCase] = "auto"
    """`pillow`, `dali` on the run's device, or `dali_cpu`. `auto` is `dali` on a CUDA device if installed."""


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


class ConvNetKeys(Component):
    type: Literal["convnet"] = "convnet"
    epochs: Positive = 1.0
    """Passes over the training views. A pass is at least 40 batches of 32."""
    learning_rate: Positive = 3e-4
    """For the backbone's weights."""


class ProtoPNetKeys(Component):
    type: Literal["protopnet"] = "protopnet"
    concepts: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Prototypes, shared equally among the classes. By default 10 a class, or fewer past 100 classes."""
    epochs: Positive = 1.0
    """Scales every stage: 6 passes of warm-up and half a pass of joint training for each."""
    learning_rate: Positive = 1e-4
    """For the backbone's weights."""


class WhiteningKeys(ConvNetKeys):
    type: Literal["concept_whitening"] = "concept_whitening"  # type: ignore[assignment]
    concepts: Count | None = None
    """Aligned axes, one for each of the first training classes. By default, all classes that fit."""


class RecurrentKeys(Component):
    type: Literal["lstm", "gru"] = "lstm"
    hidden: Annotated[int, Field(ge=1, le=4096)] = 64
    """Size of the state."""
    embedding: Annotated[int, Field(ge=1, le=4096)] = 32
    """Size of a symbol's embedding."""


class GumbelKeys(Component):
    type: Literal["gumbel"] = "gumbel"
    temperature: Positive = 1.0
    """At the first step."""
    final_temperature: Positive | None = None
    """At the last step. Without it, the temperature is learned."""


class ReinforceKeys(Component):
    type: Literal["reinforce"] = "reinforce"
    entropy_bonus: NonNegative = 0.7
    """Weight of the mean entropy per symbol, against an advantage of unit variance. It fades to zero."""


EncoderKeys = ConvNetKeys | ProtoPNetKeys | WhiteningKeys
LearnerKeys = GumbelKeys | ReinforceKeys
Role = Annotated[Literal["sender", "receiver"], AnyCase]
BY_TYPE = Field(discriminator="type")


class AgentKeys(Section):
    name: Annotated[str, Field(max_length=100), AfterValidator(_printable)] | None = None
    """By default, the encoder's type. With the run's seed, it decides the agent's own seed."""
    count: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 1
    """Several agents like this one, named `name-1`, `name-2` and so on."""
    roles: Annotated[tuple[Role, ...], OneOrMore, Field(min_length=1)] = ("sender", "receiver")
    """`sender`, `receiver` or both."""
    encoder: Annotated[EncoderKeys, BY_TYPE, one_of(*get_args(EncoderKeys))] = ConvNetKeys()
    """`convnet`, `protopnet` or `concept_whitening`."""
    vision: VisionKeys = VisionKeys()
    """Overrides keys of the top-level `vision`."""
    components: Count | None = 64
    """Principal components of z that the agent is fed. `null` feeds it all of z."""
    sender: Annotated[RecurrentKeys, one_of(RecurrentKeys)] = RecurrentKeys()
    """`lstm` or `gru`."""
    receiver: Annotated[RecurrentKeys, one_of(RecurrentKeys)] = RecurrentKeys()
    """`lstm` or `gru`."""
    learner: Annotated[LearnerKeys, BY_TYPE, one_of(*get_args(LearnerKeys))] = GumbelKeys()
    """`gumbel` or `reinforce`."""
    listener_model: Annotated[Literal[False, True, "told"], BeforeValidator(_switch)] = False
    """`true` gives the sender an embedding of its partner, from their games. `told` tells it who listens."""

    @property
    def names(self) -> list[str]:
        name = self.name or self.encoder.type
        return [name] if self.count == 1 else [f"{name}-{number}" for number in range(1, self.count + 1)]


class Game(Section):
    distractors: Annotated[int, Field(ge=1, le=4095)] = 5
    """Candidates besides the target. See also `train.rank_among`."""
    sampling: Annotated[Literal["uniform", "same_class", "other_classes"], AnyCase] = "uniform"
    """Where distractors come from: `uniform`, `same_class` or `other_classes`."""
    vocab_size: Annotated[int, Field(ge=2, le=10_000)] = 100
    """Symbols, end-of-message included."""
    max_length: Annotated[int, Field(ge=1, le=100)] = 10
    """Most symbols in a message."""
    variable_length: bool = True
    """Whether symbol 0 ends a message."""
    length_cost: NonNegative = 0.0
    """Added to the sender's cost for each symbol."""


class Train(Section):
    steps: Count = 800
    """In a step, every pair of that round plays one batch."""
    batch_size: Annotated[int, Field(ge=2, le=8192)] = 128
    """Games a pair plays in a step."""
    learning_rate: Positive = 3e-3
    """AdamW's. It holds for half the steps, then falls to zero."""
    weight_decay: NonNegative = 0.3
    """AdamW's."""
    feature_noise: NonNegative = 0.4
    """Gaussian noise on features, whose own spread is 1. Without it, long runs memorise a small set."""
    rank_among: Annotated[Literal["batch", "game"], AnyCase] = "batch"
    """With uniform sampling, the loss ranks the target among the whole `batch` or its own `game`."""
    log_every: Count = 10
    """Steps between points on the training curves."""
    validate_every: Count = 100
    """Steps between validations, each of which also saves a checkpoint."""


class Evaluation(Section):
    validation_games: Annotated[int, Field(ge=1, le=100_000)] = 2000
    """Fixed games that choose the checkpoint."""
    test_games: Annotated[int, Field(ge=1, le=100_000)] = 5000
    """Fixed games that are reported."""
    practice_games: Annotated[int, Field(ge=1, le=100)] = 10
    """Games that a sender with a `listener_model` plays with a partner before it is scored."""


class RoundRobinKeys(Component):
    type: Literal["round_robin"] = "round_robin"
    held_out: tuple[tuple[str, str], ...] = ()
    """`[sender, receiver]` pairs that never meet before the test."""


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
    game: Game = Game()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    pairing: Annotated[RoundRobinKeys, one_of(RoundRobinKeys)] = RoundRobinKeys()
    """Who meets whom: `round_robin`."""
    agents: tuple[AgentKeys, ...]
    """A list, each entry with the keys below."""

    @property
    def population(self) -> list[tuple[str, AgentKeys]]:
        return [(name, keys) for keys in self.agents for name in keys.names]

    @property
    def places(self) -> dict[str, int]:
        return {name: place for place, (name, _) in enumerate(self.population)}

    @model_validator(mode="after")
    def _can_play(self) -> Self:
        if (count := sum(keys.count for keys in self.agents)) > MAX_AGENTS:
            raise ValueError(f"agents: {count} agents are more than the limit of {MAX_AGENTS}")
        for name, uses in Counter(name for name, _ in self.population).items():
            if uses > 1:
                raise ValueError(
                    f"agents: {uses} agents are named '{name}'; give each its own name, or use count"
                )
        senders, receivers = (
            {name for name, keys in self.population if role in keys.roles} for role in ("sender", "receiver")
        )
        if not senders or not receivers or len(senders | receivers) < 2:
            raise ValueError(
                "agents: a game needs a sender and another agent's receiver; add an agent or a role"
            )
        for pair in self.pairing.held_out:
            for name, role, players in zip(pair, ("sender", "receiver"), (senders, receivers), strict=True):
                if name not in players:
                    raise ValueError(
                        f"pairing.held_out: there is no {role} '{name}'; {suggest(name, players)}"
                    )
        held_out = {pair for pair in self.pairing.held_out if pair[0] != pair[1]}
        if len(held_out) == len(senders) * len(receivers) - len(senders & receivers):
            raise ValueError("pairing.held_out: no pair is left to train; hold out fewer")
        for keys in self.agents:
            if keys.listener_model and "sender" not in keys.roles:
                raise ValueError(
                    f"agents: '{keys.names[0]}' has a listener_model and no sender; add that role"
                )
        if self.game.length_cost and not self.game.variable_length:
            raise ValueError(
                "game.length_cost: fixed-length messages cannot shorten; set variable_length: true"
            )
        return self
