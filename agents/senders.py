"""Senders: features to a message."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from refpop.agents.layers import Affine, Cell, GRUCell, LSTMCell, product, standardise
from refpop.common.options import Size
from refpop.envs.channel import Channel

Choose = Callable[[Tensor], Tensor]  # logits [..., B, V] -> one-hot symbols
# Sharp from the first step, so that an untrained sender's messages already depend on the image.
LOGIT_SCALE = 4.0
Hidden = Annotated[Size, "Size of the state."]
Embedding = Annotated[Size, "Size of a symbol's embedding."]
Published = Annotated[bool, "Build and train it as [the paper](paper.md#the-paper-recipe) did."]


class Utterance(NamedTuple):
    symbols: Tensor  # one-hot, [..., B, L, V]
    logits: Tensor  # [..., B, L, V]


def greedy(logits: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def unit_vector(logits: Tensor) -> Tensor:
    """What a continuous channel carries. It is as long as a one-hot symbol."""
    vector: Tensor = standardise(logits) / logits.shape[-1] ** 0.5
    return vector


class Sender(nn.Module, ABC):
    """Built as `Kind(features, channel, **options)`, where `features` is how many it sees of an image.

    It produces all L positions, and leaves how each symbol is picked to `choose`. The channel erases
    whatever follows the end of the message.

    One that `reads_concepts` is built with `concepts=K` too, and `forward` also gets z' [..., B, K].
    """

    reads_concepts = False

    @abstractmethod
    def forward(self, features: Tensor, choose: Choose) -> Utterance: ...


class RecurrentSender(Sender):
    """Every state of an LSTM or GRU starts as a linear map of the features.

    As `published`, only the output does, the first input is learned, and the logits are a plain linear map.
    """

    stackable = True
    cell_type: type[Cell] = LSTMCell

    def __init__(
        self,
        features: int,
        channel: Channel,
        *,
        hidden: Hidden = 64,
        embedding: Embedding = 32,
        published: Published = False,
    ) -> None:
        super().__init__()
        self.length, self.published = channel.max_length, published
        self.cell = self.cell_type(embedding, hidden)
        self.start = Affine(features, (1 if published else self.cell.states) * hidden)
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, embedding))
        self.speak = Affine(hidden, channel.vocab_size)
        self.opening = nn.Parameter(0.01 * torch.randn(1, embedding)) if published else None

    def forward(self, features: Tensor, choose: Choose) -> Utterance:
        return self.unroll(features, choose)

    def unroll(self, features: Tensor, choose: Choose, weights: Sequence[Tensor] = ()) -> Utterance:
        """`weights`, if given, multiply the logits of each position."""
        state = self.start(features).split(self.cell.hidden, -1)
        state += (torch.zeros_like(state[0]),) * (self.cell.states - len(state))
        previous = state[0].new_zeros(*state[0].shape[:-1], self.embedding.shape[-1])
        if self.opening is not None:
            previous = previous + self.opening
        symbols: list[Tensor] = []
        logits = []
        for position in range(self.length):
            if position:
                previous = product(symbols[-1], self.embedding)
            state = self.cell(previous, state)
            plain = (
                self.speak(state[0]) if self.published else LOGIT_SCALE * self.speak(standardise(state[0]))
            )
            logits.append(plain * weights[position] if weights else plain)
            symbols.append(choose(logits[-1]))
        return Utterance(torch.stack(symbols, -2), torch.stack(logits, -2))


class GRUSender(RecurrentSender):
    stackable, cell_type = True, GRUCell
