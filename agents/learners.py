"""Learners: how a sender samples its symbols, and what it minimises."""

from abc import ABC, abstractmethod
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from refpop.agents.senders import Utterance, greedy, unit_vector
from refpop.common.options import NonNegative, Positive
from refpop.common.streams import gumbel


class Feedback(NamedTuple):
    """The sender's side of a round of games."""

    cost: Tensor  # [..., B] the game's cost plus the sender's own loss terms, without gradient
    reward: Tensor  # [..., B] 1 or 0
    heard: Tensor  # [..., B, L] 1 at the positions that reached the receiver


def add_gumbel_noise(logits: Tensor, generator: torch.Generator) -> Tensor:
    """The largest entry of the result is a sample from the softmax of the logits."""
    return gumbel(logits.shape, generator) + logits


def log_probability(utterance: Utterance, heard: Tensor) -> Tensor:
    """[..., B]: of each message, as far as it was heard."""
    return ((utterance.logits.float().log_softmax(-1) * utterance.symbols.detach()).sum(-1) * heard).sum(-1)


def mean_entropy(log_probabilities: Tensor, heard: Tensor) -> Tensor:
    """[..., B]: nats per position that was heard."""
    entropy = -(log_probabilities.exp() * log_probabilities).sum(-1)
    return (entropy * heard).sum(-1) / heard.sum(-1)


class Learner(nn.Module, ABC):
    """Built as `Kind(**options)`, one for each sender. Its weights train and are saved with that sender."""

    @abstractmethod
    def sample(self, logits: Tensor, generator: torch.Generator, progress: float) -> Tensor:
        """One-hot symbols [..., B, V]. Any gradient that they carry trains the sender on the game's cost.

        `progress` runs from 0 to 1 over this sender's own life.
        """

    def loss(self, utterance: Utterance, feedback: Feedback, progress: float) -> Tensor:
        """What else the sender minimises, for each game [..., B]."""
        return torch.zeros_like(feedback.cost)

    def readings(self, progress: float) -> dict[str, float]:
        """Values to log."""
        return {}


class Direct(Learner):
    """For a continuous channel, where nothing is sampled and the gradient passes as it is."""

    stackable = True

    def sample(self, logits: Tensor, generator: torch.Generator, progress: float) -> Tensor:
        return unit_vector(logits)


class Gumbel(Learner):
    """Straight-through Gumbel-Softmax: a discrete symbol goes forward, the softmax's gradient comes back.

    The temperature is learned from `temperature`, or falls geometrically from it to `final_temperature`.
    """

    stackable = True

    def __init__(
        self,
        *,
        temperature: Annotated[Positive, "At the sender's first step."] = 1.0,
        final_temperature: Annotated[
            Positive | None, "At its last step. Without it, the temperature is learned."
        ] = None,
    ) -> None:
        super().__init__()
        self.first, self.final = temperature, final_temperature
        if final_temperature is None:
            self.log_factor = nn.Parameter(torch.zeros(1, 1))

    def temperature(self, progress: float) -> Tensor | float:
        if self.final is None:
            return self.first * self.log_factor.exp()
        falling: float = self.first * (self.final / self.first) ** progress
        return falling

    def sample(self, logits: Tensor, generator: torch.Generator, progress: float) -> Tensor:
        soft = (add_gumbel_noise(logits, generator) * (1 / self.temperature(progress))).softmax(-1)
        fixed = soft.detach()
        return (soft - fixed).add_(greedy(fixed))

    @torch.no_grad()
    def readings(self, progress: float) -> dict[str, float]:
        return {"temperature": float(self.temperature(progress))}


class Reinforce(Learner):
    """The policy gradient (Williams 1992) on the game's cost, with an entropy bonus.

    The baseline is the mean cost of this sender's own batch, so it follows each change of partner at once.
    The advantage is scaled to unit variance. The bonus fades to zero, so that by the end the greedy messages
    of evaluation are like those that the receivers were trained on.
    """

    stackable = True

    def __init__(
        self,
        *,
        entropy_bonus: Annotated[
            NonNegative,
            "Weight of the mean entropy per symbol, against an advantage of unit variance. It fades to zero.",
        ] = 0.7,
    ) -> None:
        super().__init__()
        self.entropy_bonus = entropy_bonus

    def sample(self, logits: Tensor, generator: torch.Generator, progress: float) -> Tensor:
        return greedy(add_gumbel_noise(logits.detach(), generator))

    def advantage(self, feedback: Feedback) -> Tensor:
        """[..., B]: how much better each game went than the baseline."""
        spread, mean = torch.std_mean(feedback.cost, -1, keepdim=True, correction=0)
        return (mean - feedback.cost) / (spread + 1e-6)

    def loss(self, utterance: Utterance, feedback: Feedback, progress: float) -> Tensor:
        log_probabilities = utterance.logits.float().log_softmax(-1)
        spoken = ((log_probabilities * utterance.symbols.detach()).sum(-1) * feedback.heard).sum(-1)
        bonus = self.entropy_bonus * (1 - progress) * mean_entropy(log_probabilities, feedback.heard)
        return -self.advantage(feedback) * spoken - bonus
