"""The options of each built-in part."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from refpop.runners.config.sections import (
    AnyCase,
    Component,
    Count,
    NonNegative,
    Part,
    Positive,
    Share,
    one_of,
)

Size = Annotated[int, Field(ge=1, le=4096)]
NamePairs = tuple[tuple[str, str], ...]


class Publishable(Component):
    published: bool = False
    """Build and train it as the paper did. See [the paper](paper.md#the-paper-recipe)."""


class ConvNetKeys(Publishable):
    type: Literal["convnet"] = "convnet"
    epochs: Positive = 1.0
    """Passes over the training views. A pass is at least 40 batches of 32."""
    learning_rate: Positive = 3e-4
    """For the backbone's weights."""


class ProtoPNetKeys(Publishable):
    type: Literal["protopnet"] = "protopnet"
    concepts: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Prototypes, shared equally among the classes. By default 10 a class, or fewer past 100 classes."""
    epochs: Positive = 1.0
    """Scales every stage: 6 passes of warm-up and half a pass of joint training for each."""
    learning_rate: Positive = 1e-4
    """For the backbone's weights."""
    start: Annotated[Literal["principal", "random"], AnyCase] = "principal"
    """How the 1x1 convolutions start: on the features' `principal` axes, or at `random`."""


class WhiteningKeys(ConvNetKeys):
    type: Literal["concept_whitening"] = "concept_whitening"  # type: ignore[assignment]
    concepts: Count | None = None
    """Aligned axes, one for each of the first training classes. By default, all classes that fit."""


class PrecomputedKeys(Component):
    type: Literal["precomputed"] = "precomputed"
    array: str | None = None
    """Which array of an `.npz` it sees. By default `features`, or else the first."""


class RecurrentKeys(Publishable):
    type: Literal["lstm", "gru"] = "lstm"
    hidden: Size = 64
    """Size of the state."""
    embedding: Size = 32
    """Size of a symbol's embedding."""


class LatentAttentionKeys(RecurrentKeys):
    type: Literal["lsa"] = "lsa"  # type: ignore[assignment]


class OneSymbolKeys(Publishable):
    type: Literal["one_symbol"] = "one_symbol"


class TransformerKeys(Component):
    type: Literal["transformer"] = "transformer"
    hidden: Size = 64
    """Size of a token."""
    layers: Annotated[int, Field(ge=1, le=24)] = 1
    """Blocks of attention and feed-forward."""
    heads: Size = 4
    """Attention heads. They must divide `hidden`."""

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(
                f"{self.heads} heads do not divide a hidden size of {self.hidden}; change either"
            )
        return self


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


class PairingKeys(Component):
    type: Literal["round_robin", "random"] = "round_robin"
    held_out: NamePairs = ()
    """`[sender, receiver]` pairs that never meet before the test."""


class FixedKeys(PairingKeys):
    type: Literal["fixed"] = "fixed"  # type: ignore[assignment]
    pairs: NamePairs = ()
    """`[sender, receiver]` pairs. By default, agents pair off in the order listed."""


class RingKeys(PairingKeys):
    type: Literal["ring"] = "ring"  # type: ignore[assignment]
    neighbours: Count = 1
    """On each side, in the order listed."""


class SmallWorldKeys(RingKeys):
    type: Literal["small_world"] = "small_world"  # type: ignore[assignment]
    rewiring: Share = 0.2
    """The chance that an edge of the ring is moved to a random agent."""


class CommunitiesKeys(PairingKeys):
    type: Literal["communities"] = "communities"  # type: ignore[assignment]
    groups: Annotated[int, Field(ge=2)] = 2
    """Blocks of agents, in the order listed, within which all meet all."""
    bridges: Annotated[int, Field(ge=0)] = 1
    """Edges between each block and the next."""


class EdgesKeys(PairingKeys):
    type: Literal["edges"] = "edges"  # type: ignore[assignment]
    edges: Annotated[NamePairs, Field(min_length=1)]
    """Pairs of names. Each end speaks to the other, as far as their roles allow."""


EncoderPart = Annotated[Part, one_of(ConvNetKeys, ProtoPNetKeys, WhiteningKeys, PrecomputedKeys)]
SenderPart = Annotated[Part, one_of(RecurrentKeys, TransformerKeys, LatentAttentionKeys, OneSymbolKeys)]
ReceiverPart = Annotated[Part, one_of(RecurrentKeys, TransformerKeys)]
LearnerPart = Annotated[Part, one_of(GumbelKeys, ReinforceKeys)]
PairingPart = Annotated[
    Part, one_of(PairingKeys, FixedKeys, RingKeys, SmallWorldKeys, CommunitiesKeys, EdgesKeys)
]
OwnOnly = Annotated[Part, one_of()]
