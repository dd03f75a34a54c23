"""An agent: what it sees, and the roles that it can play."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from refpop.agents.learners import Learner
from refpop.agents.listener_model import ListenerModel
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Sender, greedy, unit_vector
from refpop.envs.channel import Channel
from refpop.envs.rules import Deal

# (distinct messages [U, L], which one is heard in each game [K, games]) -> choices [K, games]
Pointer = Callable[[Tensor, Tensor], Tensor]
ROWS_PER_PASS = 512
PRODUCTS_PER_LOOK_UP = 32


class Player(Protocol):
    """Whoever can sit an exam."""

    def describe_images(self, images: Tensor) -> Tensor: ...

    def pointer(self, deal: Deal) -> Pointer: ...


class Speaker(nn.Module):
    """A sender, the learner that trains it, and its model of the listener if it has one."""

    def __init__(self, sender: Sender, learner: Learner, listener_model: ListenerModel | None = None) -> None:
        super().__init__()
        self.sender, self.learner, self.listener_model = sender, learner, listener_model


@dataclass(eq=False)
class Agent:
    name: str
    place: int  # in its population
    encoder_kind: str
    table: Tensor  # [rows, D]: its encoder's scaled features for every view; row i is image i
    channel: Channel
    speaker: Speaker | None
    receiver: Receiver | None
    learning_rate: float
    update_probability: float = 1.0
    concepts: int = 0  # the table's last columns hold z', which only its sender reads

    @property
    def receiver_table(self) -> Tensor:
        return self.table[:, : self.table.shape[1] - self.concepts]

    @property
    def listener_model(self) -> ListenerModel | None:
        return self.speaker.listener_model if self.speaker else None

    def roles(self) -> dict[str, nn.Module]:
        roles = {"speaker": self.speaker, "receiver": self.receiver}
        return {name: role for name, role in roles.items() if role is not None}

    @torch.no_grad()
    def describe(self, features: Tensor, embedding: Tensor | None = None) -> Tensor:
        """The greedy message [B, L] for each of [B, D], to the partners in `embedding` or to a stranger."""
        if self.speaker is None:
            raise ValueError(f"agent '{self.name}' has no sender")
        if model := self.listener_model:
            features = model(features, model.stranger(len(features)) if embedding is None else embedding)
        choose = unit_vector if self.channel.continuous else greedy
        symbols: Tensor = self.speaker.sender.eval()(features, choose).symbols
        return symbols if self.channel.continuous else self.channel.transmit(symbols.argmax(-1))

    @torch.no_grad()
    def read(self, messages: Tensor) -> Tensor:
        """The query [B, H] for each of the messages [B, L]."""
        return self._listening().read(self.channel.as_vectors(self.channel.transmit(messages)))

    @torch.no_grad()
    def see(self, features: Tensor) -> Tensor:
        """The key [M, H] for each of [M, D]."""
        return self._listening().see(features[:, : self.receiver_table.shape[1]])

    def describe_images(self, images: Tensor, embedding: Tensor | None = None) -> Tensor:
        parts = [slice(start, start + ROWS_PER_PASS) for start in range(0, len(images), ROWS_PER_PASS)]
        return torch.cat(
            [
                self.describe(self.table[images[part]], None if embedding is None else embedding[part])
                for part in parts
            ]
        )

    def pointer(self, deal: Deal) -> Pointer:
        """Looks at the deal's images once, for all the senders that it will hear."""
        keys = torch.cat([self.see(self.table[rows]) for rows in deal.pool.split(ROWS_PER_PASS)])

        def point(messages: Tensor, heard: Tensor) -> Tensor:
            queries = torch.cat([self.read(part) for part in messages.split(ROWS_PER_PASS)])
            if len(queries) * len(keys) <= PRODUCTS_PER_LOOK_UP * deal.slots.numel():
                return (queries @ keys.T)[heard[..., None], deal.slots].argmax(-1)
            # Among many images, most of those products would never be looked at.
            games = max(1, 16 * ROWS_PER_PASS // deal.slots.shape[1])
            parts = zip(heard.split(games, -1), deal.slots.split(games), strict=True)
            return torch.cat(
                [(keys[shown] * queries[said][..., None, :]).sum(-1).argmax(-1) for said, shown in parts], -1
            )

        return point

    def _listening(self) -> Receiver:
        if self.receiver is None:
            raise ValueError(f"agent '{self.name}' has no receiver")
        return self.receiver.eval()
