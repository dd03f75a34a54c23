"""Senders: features to a message."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from refpop.agents.layers import Affine, Cell, standardise
from refpop.envs.channel import Channel

Choose = Callable[[Tensor], Tensor]  # logits [..., B, V] -> one-hot symbols
# Sharp from the first step, so that an untrained sender's messages already depend on the image.
LOGIT_SCALE = 4.0


class Utterance(NamedTuple):
    symbols: Tensor  # one-hot, [..., B, L, V]
    logits: Tensor  # [..., B, L, V]


def greedy(logits: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


class Sender(nn.Module, ABC):
    """Built as `Kind(features, channel, **options)`, where `features` is how many it sees of an image.

    It produces all L positions, and leaves how each symbol is picked to `choose`. The channel erases
    whatever follows the end of the message.
    """

    @abstractmethod
    def forward(self, features: Tensor, choose: Choose) -> Utterance: ...


class RecurrentSender(Sender):
    """Every state of an LSTM or GRU starts as a linear map of the features."""

    stackable = True

    def __init__(
        self, features: int, channel: Channel, *, cell: type[Cell], hidden: int, embedding: int
    ) -> None:
        super().__init__()
        self.length = channel.max_length
        self.cell = cell(embedding, hidden)
        self.start = Affine(features, self.cell.states * hidden)
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, embedding))
        self.speak = Affine(hidden, channel.vocab_size)

    def forward(self, features: Tensor, choose: Choose) -> Utterance:
        state = self.start(features).chunk(self.cell.states, -1)
        previous = state[0].new_zeros(*state[0].shape[:-1], self.embedding.shape[-1])
        symbols: list[Tensor] = []
        logits = []
        for position in range(self.length):
            if position:
                previous = symbols[-1] @ self.embedding
            state = self.cell(previous, state)
            logits.append(LOGIT_SCALE * self.speak(standardise(state[0])))
            symbols.append(choose(logits[-1]))
        return Utterance(torch.stack(symbols, -2), torch.stack(logits, -2))
