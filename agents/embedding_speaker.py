"""The attribute game's learned speaker: an LSTM embedding of the listener, and a value for each attribute."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from refpop.agents.attribute_speakers import AttributeSpeaker
from refpop.agents.episode_memory import EpisodeMemory
from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import Floats

LAYERS = 2
INITIAL_SHARPNESS = 20.0
# The active policy learns its first choices, and turns nearly greedy. If it stayed so, it would stop finding
# out about a listener once it had a few attributes that work.
LEARNED_CHOICES, LATER_SHARPNESS = 10, 30.0
TINY = 1e-6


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

    def terms(self) -> tuple[Tensor, ...]:
        """What `values_of` needs, without gradients."""
        return self.understanding.detach(), *(self.own + self.common).detach().T.contiguous()

    def named_values(self, embeddings: Tensor, differences: Tensor, attributes: Tensor) -> Tensor:
        """`values_of` at the named attributes alone, given only their differences."""
        matches = (embeddings * embedding(attributes, self.understanding)).sum(-1)
        bias, slope, offset = embedding(attributes, self.own + self.common).unbind(-1)
        return (matches + bias).sigmoid() * (offset + slope * (differences.abs() + TINY).log()).sigmoid()

    def active_logits(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return self.log_sharpness.exp() * values + embeddings @ self.curiosity.T


def values_of(
    embeddings: Tensor,
    differences: Tensor,
    understanding: Tensor,
    bias: Tensor,
    slope: Tensor,
    offset: Tensor,
) -> Tensor:
    """[..., B, A]: the expected reward of every attribute."""
    clarity = differences.abs().add_(TINY).log_()
    torch.addcmul(offset, slope, clarity, out=clarity)
    return clarity.sigmoid_().mul_(linear(embeddings, understanding, bias).sigmoid_())


class EmbeddingSpeaker(AttributeSpeaker):
    """Greedy in evaluation. In practice it is random with chance `epsilon`, or with None, active."""

    concurrent = True

    def __init__(self, network: SpeakerNetwork, epsilon: float | None) -> None:
        self.network, self.epsilon = network, epsilon

    def begin(self, episodes: int, attributes: int, rng: np.random.Generator, learning: bool = False) -> None:
        """While `learning`, it keeps what the losses need, so that no game is gone through twice."""
        super().begin(episodes, attributes, rng)
        lstm = self.network.lstm
        self._memory = EpisodeMemory(self.network.reading, lstm, episodes, learning) if lstm else None
        self._embedding = torch.zeros(episodes, self.network.hidden)
        self._games, self._learning = 0, learning
        self._terms = self.network.terms()
        self.early_values: list[Tensor] = []  # at the active policy's learned choices

    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        shape, count = differences.shape[:-1], differences.shape[-1]
        if practising and self.epsilon == 1:
            return self.rng.integers(count, size=shape)
        values = values_of(self._embedding, torch.from_numpy(differences), *self._terms)
        if practising and self.epsilon is None:
            early = self._games < LEARNED_CHOICES
            if early and self._learning:
                self.early_values.append(values)
            with torch.no_grad():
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

    def observe(self, differences: Floats, attribute: Indices, reward: Floats) -> None:
        if self._memory:
            self._embedding = self._memory.add(torch.from_numpy(attribute), torch.from_numpy(reward))
        self._games += 1

    def embeddings(self) -> Tensor:
        """[T + 1, B, E]: from before each game of a `learning` episode and after the last, with gradients."""
        return self._memory.embeddings() if self._memory else self._embedding.expand(self._games + 1, -1, -1)

    def embedding(self) -> Floats | None:
        return self._embedding.numpy() if self.network.hidden else None
