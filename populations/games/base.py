"""What every game is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from refpop.agents.agent import Agent
from refpop.agents.listener_model import ListenerModel
from refpop.common.errors import InputError
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_seed
from refpop.common.streams import Streams, integers
from refpop.envs.channel import Channel
from refpop.envs.message import Message
from refpop.populations.items import Items
from refpop.populations.players import HEAD, Player


@dataclass(frozen=True)
class Outcome:
    """What happened in B games. Loss terms also get the target's `labels` and `attributes`, filled in."""

    cost: Tensor  # [B]: what both players minimise
    reward: Tensor  # [B]: from 0 to 1; its mean is the accuracy
    message: Message
    output: Tensor  # [B, ...]: the receiver's
    target: Tensor  # [B]: the item that the message is about
    chosen: Tensor | None = None  # [B]: the item that the receiver took it for, if it picks one
    readings: Mapping[str, Tensor] = field(
        default_factory=dict
    )  # each [B]; their means are logged and tested
    labels: Tensor | None = None  # [B]
    attributes: Tensor | None = None  # [B, A]


class Game(ABC):
    """Built as `Kind(items, **options)`. It deals problems, and plays them between two players.

    Training, validation, the test and every control run the same `play`. A game that sets `stackable = True`
    in its own body is played by many pairs at once: in training, its tensors then gain a leading dimension.
    Those pairs have agents of one shape, unless it also sets `mixes_shapes`, which promises that `play` calls
    only `describe` and `score`.
    """

    most_games_per_deal = 1000  # in validation and tests

    def __init__(self, items: Items) -> None:
        self.items = items

    def deal(self, split: str, games: int, generator: torch.Generator) -> Any:
        """Problems from `train`, `val` or `test`, in any form that `play` takes. By default, items [B].

        Draw only from `generator`, so that runs repeat and resume.
        """
        offered = self.items.splits[split]
        if not len(offered):
            raise InputError(f"data: the {split} split is empty; add items")
        return offered[integers(0, len(offered), (*leading(generator), games), generator).to(offered.device)]

    @abstractmethod
    def play(self, deal: Any, sender: Player, receiver: Player) -> Outcome: ...

    def chance(self) -> float | None:
        """The accuracy of guessing. Without it, the accuracy with shuffled messages stands in."""
        return None

    def sender_head(self, features: int) -> nn.Module | None:
        """A module that each sender needs for this game. It is `sender.head` in `play`."""
        return None

    def receiver_head(self, reading: int, features: int) -> nn.Module | None:
        """Likewise `receiver.head`. `reading` is the width of what `receiver.read` gives."""
        return None

    def controls(self, deals: list[Any]) -> dict[str, float]:
        """What simple strategies would win on these problems, by name."""
        return {}

    def to(self, device: torch.device) -> Self:
        self.items = self.items.to(device)
        return self

    def equip(self, agent: Agent, seed: int = 0) -> Agent:
        """Prepare the agent's perception, and give its roles the heads that they need and lack."""
        items, width = self.items, agent.perception.width
        needs_head = type(self).receiver_head is not Game.receiver_head
        try:
            agent.perception.prepare(items.rows, items.training_rows)
        except InputError as error:
            raise InputError(f"agent '{agent.name}': {error}") from None
        if needs_head and agent.receiver and not agent.receiver.overrides("read"):
            raise InputError(
                f"agent '{agent.name}': this game needs a receiver with read(message), and this one only "
                "rates candidates; use another, or make the agent a sender"
            )
        with initialising(derive_seed(seed, "heads", agent.name)):
            if (
                agent.speaker
                and not hasattr(agent.speaker, HEAD)
                and (head := self.sender_head(width)) is not None
            ):
                agent.speaker.add_module(HEAD, head.to(agent.device))
            if agent.receiver and needs_head and not hasattr(agent.receiver, HEAD):
                reading = agent.receiver.eval().read(_blank(agent.channel).to(agent.device)).shape[-1]
                if (head := self.receiver_head(reading, width)) is not None:
                    agent.receiver.add_module(HEAD, head.to(agent.device))
        return agent


def notes_on(played: Outcome, see: Callable[[Tensor], Tensor], pair: Any = ...) -> Tensor:
    """A listener model's notes: the sender's own side of the games, of one `pair` if several played."""
    target, said = see(played.target[pair]), played.message.before_noise or played.message
    chosen = 0 * target if played.chosen is None else see(played.chosen[pair])
    return ListenerModel.note(target, said.vectors[pair], played.reward[pair].float(), chosen)


def leading(generator: torch.Generator) -> tuple[int, ...]:
    """The dimension over pairs, when a stackable game is dealt for several at once."""
    return (len(generator.rows),) if isinstance(generator, Streams) else ()


def _blank(channel: Channel) -> Tensor:
    return channel.as_vectors(torch.zeros(2, channel.max_length, dtype=torch.long))
