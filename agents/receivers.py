"""Receivers: a message and images to a score for each image."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from refpop.agents.layers import Affine, Cell, GRUCell, LSTMCell
from refpop.agents.senders import Embedding, Hidden, Published
from refpop.envs.channel import END, Channel

COSINE_SCALE = 10.0


class Receiver(nn.Module):
    """Built as `Kind(features, channel, **options)`. Write `read` and `see`, or else `forward` or `rate`.

    With the first two, an image scores its key times the message's query. That is fastest, because each
    image and each message is worked on once, whoever it meets.
    """

    scripted = False  # whether it only points at one of a game's own candidates

    def read(self, message: Tensor) -> Tensor:
        """One-hot messages [..., B, L, V] to queries [..., B, H]."""
        raise NotImplementedError("write read(message)")

    def see(self, features: Tensor) -> Tensor:
        """M images to keys [..., M, H]."""
        raise NotImplementedError("write see(features)")

    def forward(self, message: Tensor, features: Tensor) -> Tensor:
        """Scores [..., B, M], of each image on its own under each message."""
        return self.read(message) @ self.see(features).mT

    def rate(self, message: Tensor, features: Tensor, slots: Tensor) -> Tensor:
        """Scores [..., B, C] of each game's candidates, which `slots` picks from the M images."""
        scores: Tensor = self(message, features).gather(-1, slots)
        return scores

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Receiver, method)


class RecurrentReceiver(Receiver):
    """Scores by the cosine between an LSTM's or GRU's summed outputs and a linear map of the features.

    As `published`, by the dot product of its output at the message's end with the tanh of that map.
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
        self.channel, self.published = channel, published
        self.embedding = nn.Parameter(torch.randn(channel.vocab_size, embedding))
        self.cell = self.cell_type(embedding, hidden)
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


class GRUReceiver(RecurrentReceiver):
    stackable, cell_type = True, GRUCell
