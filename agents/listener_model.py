"""A sender's embedding of its current partner, and how that shapes what it says."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from refpop.agents.layers import Affine, standardise
from refpop.agents.perception import Percept
from refpop.common.streams import uniform
from refpop.envs.channel import Channel

HIDDEN, EMBEDDING = 128, 32


class ListenerModel(nn.Module):
    """Notes each game with a partner, pools the notes into an embedding, and recasts features by it.

    The recast features have the same width, so any sender can follow. With `told_among`, the only note is
    the partner's number among that many agents: a reference for what games could at best reveal.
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

    def told(self, number: int) -> Tensor:
        """[1, F]: the note that names an agent. A stranger gets a blank one."""
        numbers = torch.arange(self.told_among, device=self.reading.bias.device)
        return (numbers == number).float()[None]

    def read(self, notes: Tensor) -> Tensor:
        """Products of two linear maps. Averaged over games, they are correlations that mark a listener."""
        left, right = self.reading(notes).chunk(2, -1)
        read: Tensor = left * right
        return read

    def embed(self, total: Tensor, count: Tensor | int) -> Tensor:
        """[..., B, EMBEDDING] from the sum of `count` read notes. With none, it stands for a stranger."""
        return standardise(self.summary(total / (count + 1)))

    def forward(self, seen: Percept, embedding: Tensor) -> Percept:
        joined = seen.joined()
        recast = joined + self.recast(self.aspects(joined) * self.gate(embedding))
        if seen.concepts is None:
            return Percept(recast)
        return Percept(*recast.split([seen.features.shape[-1], seen.concepts.shape[-1]], -1))

    def stranger(self, games: Sequence[int]) -> Tensor:
        return self.embed(self.reading.bias.new_zeros(*games, HIDDEN), 0)

    def recall(self, notes: Tensor, games: Sequence[int], most: float, generator: torch.Generator) -> Tensor:
        """For training: each game stands at a random point of an episode, after up to `most` of the notes."""
        count = notes.shape[-2]
        draws = uniform((*games, count + 1), generator)
        recalled = (
            draws[..., 1:] < (1 if self.told_among else draws[..., :1] * most / max(1, count))
        ).float()
        return self.embed(recalled @ self.read(notes), recalled.sum(-1, keepdim=True))
