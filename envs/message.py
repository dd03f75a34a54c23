"""A batch of messages, as they arrive."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from refpop.envs.channel import END, Channel


@dataclass(frozen=True)
class Message:
    """One message for each of B games. In training, `vectors` and `lengths` carry the sender's gradient."""

    channel: Channel
    sent: Tensor  # symbols [..., U, L], or vectors [..., U, L, V]
    of_game: Tensor | None = None  # [B]: where games share messages, which of the U each one got
    before_noise: "Message | None" = None

    @classmethod
    def distinct(cls, channel: Channel, messages: Tensor, of_game: Tensor | None = None) -> "Message":
        """Each different message once, so that a receiver reads it once."""
        # Not every device can find unique rows.
        sent, index = (part.to(messages.device) for part in messages.cpu().unique(dim=0, return_inverse=True))
        return cls(channel, sent, index if of_game is None else index[of_game])

    def with_noise(self, generator: torch.Generator) -> "Message":
        if not self.channel.noise:
            return self
        return Message(
            self.channel, self.channel.corrupt(self.each_game(self.sent), generator), before_noise=self
        )

    def each_game(self, values: Tensor) -> Tensor:
        """From a row for each message in `sent` to a row for each game."""
        return values if self.of_game is None else values[self.of_game]

    @cached_property
    def vectors(self) -> Tensor:
        """[..., B, L, V]: one-hot, unless the channel is continuous."""
        return self.channel.as_vectors(self.each_game(self.sent))

    @cached_property
    def symbols(self) -> Tensor:
        """[..., B, L], all zeros after the end."""
        return self.each_game(self.sent.argmax(-1) if self.sent.is_floating_point() else self.sent)

    @cached_property
    def lengths(self) -> Tensor:
        """[..., B]: symbols before the end."""
        words = 1 - self.sent[..., END] if self.sent.is_floating_point() else self.sent != END
        return self.each_game(self.channel.carried(words).sum(-1).float())
