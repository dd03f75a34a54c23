"""The attribute game's learned speaker: an LSTM embedding of the listener, and a value for each attribute."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from refpop.agents.attribute_speakers import AttributeSpeaker, Floats
from refpop.datasets.imageset import Indices

LAYERS = 2
INITIAL_SHARPNESS = 20.0
# The active policy learns its first choices, and turns nearly greedy. If it stayed so, it would stop finding
# out about a listener once it had a few attributes that work.
LEARNED_CHOICES, LATER_SHARPNESS = 10, 30.0
Memory = tuple[Tensor, Tensor]


class SpeakerNetwork(nn.Module):
    """An attribute's value is the chance that this listener understands it, times how clearly it differs.

    With `hidden` 0 there is no embedding, and every listener looks the same.
    """

    def __init__(self, attributes: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        # A game is a vector that is zero but for the reward at the named attribute; this is its first layer.
        self.reading = nn.Parameter(torch.randn(attributes, hidden))
        self.lstm = nn.LSTM(hidden, hidden, LAYERS) if hidden else None
        self.understanding = nn.Parameter(0.1 * torch.randn(attributes, hidden))
        # For each attribute: the bias of its understanding, and the slope and offset of its clarity.
        self.own = nn.Parameter(torch.zeros(attributes, 3))
        self.common = nn.Parameter(torch.tensor([-1.0, 1.0, 4.0]))
        # The active policy starts as a softmax of the values, and learns where to depart from them.
        self.log_sharpness = nn.Parameter(torch.tensor(INITIAL_SHARPNESS).log())
        self.curiosity = nn.Parameter(torch.zeros(attributes, hidden))

    def remember(
        self, attributes: Tensor, rewards: Tensor, memory: Memory | None = None
    ) -> tuple[Tensor, Memory | None]:
        """The embeddings [T, B, E] after each of the games [T, B]."""
        games = embedding(attributes, self.reading) * rewards[..., None]
        if self.lstm is None:
            return games, None
        embeddings, memory = self.lstm(games, memory)
        return embeddings, memory

    def values(self, embeddings: Tensor, differences: Tensor) -> Tensor:
        """[..., B, A]: the expected reward of every attribute."""
        return _value(
            embeddings @ self.understanding.T, differences, *(self.own + self.common).T.contiguous()
        )

    def named_values(self, embeddings: Tensor, differences: Tensor, attributes: Tensor) -> Tensor:
        """`values` at the named attributes alone, given only their differences."""
        matches = (embeddings * embedding(attributes, self.understanding)).sum(-1)
        return _value(matches, differences, *embedding(attributes, self.own + self.common).unbind(-1))

    def active_logits(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return self.log_sharpness.exp() * values + embeddings @ self.curiosity.T


def _value(match: Tensor, difference: Tensor, bias: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    clarity = torch.addcmul(offset, slope, (difference.abs() + 1e-6).log_())
    return (match + bias).sigmoid() * clarity.sigmoid()


class EmbeddingSpeaker(AttributeSpeaker):
    """Greedy in evaluation. In practice it is random with chance `epsilon`, or with None, active."""

    def __init__(self, network: SpeakerNetwork, epsilon: float | None) -> None:
        self.network, self.epsilon = network, epsilon

    def begin(self, episodes: int, attributes: int, rng: np.random.Generator) -> None:
        super().begin(episodes, attributes, rng)
        self._embedding = torch.zeros(episodes, self.network.hidden)
        self._memory: Memory | None = None
        self._games = 0

    @torch.no_grad()
    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        shape, count = differences.shape[:-1], differences.shape[-1]
        if practising and self.epsilon == 1:
            return self.rng.integers(count, size=shape)
        values = self.network.values(self._embedding, torch.from_numpy(differences))
        if practising and self.epsilon is None:
            early = self._games < LEARNED_CHOICES
            logits = (
                self.network.active_logits(self._embedding, values) if early else LATER_SHARPNESS * values
            )
            cumulative = logits.softmax(-1).cumsum(-1)
            draws = torch.from_numpy(self.rng.random((*shape, 1), np.float32))
            return torch.searchsorted(cumulative, draws)[..., 0].clamp(max=count - 1).numpy()
        best: Indices = values.numpy().argmax(-1)
        if practising and self.epsilon:
            return np.where(self.rng.random(shape) < self.epsilon, self.rng.integers(count, size=shape), best)
        return best

    @torch.no_grad()
    def observe(self, differences: Floats, attribute: Indices, reward: Floats) -> None:
        game = torch.from_numpy(attribute)[None], torch.from_numpy(reward)[None]
        (self._embedding,), self._memory = self.network.remember(*game, self._memory)
        self._games += 1

    def embedding(self) -> Floats | None:
        return self._embedding.numpy() if self.network.hidden else None
