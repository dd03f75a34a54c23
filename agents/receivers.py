"""Receivers: a message and images to a score for each image."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from refpop.agents.layers import Affine, Cell
from refpop.envs.channel import END, Channel

COSINE_SCALE = 10.0


class Receiver(nn.Module, ABC):
    """Built as `Kind(features, channel, **options)`. An image scores its key times the message's query.

    The two halves are apart so that each image and each message is worked on once, whoever it meets.
    """

    @abstractmethod
    def read(self, message: Tensor) -> Tensor:
        """One-hot messages [..., B, L, V] to queries [..., B, H]."""

    @abstractmethod
    def see(self, features: Tensor) -> Tensor:
        """M images to keys [..., M, H]."""

    def forward(self, message: Tensor, features: Tensor) -> Tensor:
        """Scores [..., B, M]."""
        return self.read(message) @ self.see(features).mT


class RecurrentReceiver(Receiver):
    """Scores by the cosine between an LSTM's or GRU's summed outputs and a linear map of the features.

    As `published`, by the dot product of its output at the message's end with the tanh of that map.
    """

    stackable = True

    def __init__(
        self,
        features: int,
        channel: Channel,
        *,
        cell: type[Cell],
        hidden: int,
        embedding: int,
        published: bool = False,
    ) -> None:
        super().__init__()
        self.channel, self.published = channel, published
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, embedding))
        self.cell = cell(embedding, hidden)
        self.look = Affine(features, hidden)

    def read(self, message: Tensor) -> Tensor:
        embedded = (message.flatten(-3, -2) @ self.embedding).unflatten(-2, message.shape[-3:-1])
        if self.published:
            heard = self.channel.heard(self.channel.carried(1 - message[..., END]))
            last = heard - pad(heard[..., 1:], (0, 1))
            return (torch.stack(self.cell.outputs(embedded), -2) * last[..., None]).sum(-2)
        # The sum gives early symbols as short a path to the loss as late ones.
        return COSINE_SCALE * normalize(self.cell.summed_outputs(embedded), dim=-1)

    def see(self, features: Tensor) -> Tensor:
        keys: Tensor = self.look(features)
        return keys.tanh() if self.published else normalize(keys, dim=-1)
