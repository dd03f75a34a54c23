"""Receivers: a message and images to a score for each image."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from refpop.agents.layers import Affine, Cell
from refpop.envs.channel import Channel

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
    """Scores by the cosine between an LSTM's or GRU's summed outputs and a linear map of the features."""

    stackable = True

    def __init__(
        self, features: int, channel: Channel, *, cell: type[Cell], hidden: int, embedding: int
    ) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, embedding))
        self.cell = cell(embedding, hidden)
        self.look = Affine(features, hidden)

    def read(self, message: Tensor) -> Tensor:
        embedded = (message.flatten(-3, -2) @ self.embedding).unflatten(-2, message.shape[-3:-1])
        # The sum gives early symbols as short a path to the loss as late ones.
        return COSINE_SCALE * normalize(self.cell.summed_outputs(embedded), dim=-1)

    def see(self, features: Tensor) -> Tensor:
        return normalize(self.look(features), dim=-1)
