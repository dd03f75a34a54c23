"""A sender's embedding of its current partner, and how that shapes what it says."""

import torch
from torch import Tensor, nn

from refpop.agents.layers import Affine, standardise
from refpop.envs.channel import Channel

HIDDEN, EMBEDDING = 128, 32


class ListenerModel(nn.Module):
    """Notes each game with a partner, pools the notes into an embedding, and recasts features by it.

    The recast features have the same width, so any sender can follow. With `told_among`, the only note is
    the partner's place among that many agents: a reference for what games could at best reveal.
    """

    stackable = True

    def __init__(self, features: int, channel: Channel, told_among: int = 0) -> None:
        super().__init__()
        self.told_among = told_among
        self.note_width = told_among or 2 * features + channel.vocab_size + 1
        self.reading = Affine(self.note_width, 2 * HIDDEN)
        self.summary = Affine(HIDDEN, EMBEDDING)
        self.gate = Affine(EMBEDDING, HIDDEN)
        self.aspects, self.recast = Affine(features, HIDDEN), Affine(HIDDEN, features)

    @staticmethod
    def note(target: Tensor, message: Tensor, reward: Tensor, chosen: Tensor) -> Tensor:
        """[G, F] from the sender's own side of G games.

        That is its own features of the target and of the chosen image, its one-hot message, and the reward.
        The features that a wrong choice shares with the target show what the listener goes by.
        """
        # Scaled so that the message weighs about as much as each image.
        said = message.mean(-2) * target.shape[-1] ** 0.5
        wrong = 1 - reward[:, None]
        return torch.cat([wrong * target, chosen, said, wrong], -1)

    def told(self, place: int | None) -> Tensor:
        """[1, F]: the note that names an agent. A stranger gets a blank one."""
        places = torch.arange(self.told_among, device=self.reading.bias.device)
        return (places == (-1 if place is None else place)).float()[None]

    def read(self, notes: Tensor) -> Tensor:
        """Products of two linear maps. Averaged over games, they are correlations that mark a listener."""
        left, right = self.reading(notes).chunk(2, -1)
        read: Tensor = left * right
        return read

    def embed(self, total: Tensor, count: Tensor | int) -> Tensor:
        """[..., B, EMBEDDING] from the sum of `count` read notes. With none, it stands for a stranger."""
        return standardise(self.summary(total / (count + 1)))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        recast: Tensor = self.recast(self.aspects(features) * self.gate(embedding))
        return features + recast

    def stranger(self, rows: int) -> Tensor:
        return self.embed(self.reading.bias.new_zeros(rows, HIDDEN), 0)
