"""Speakers for the attribute game that need no training."""

from abc import ABC, abstractmethod

import numpy as np

from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import (
    GUESSES_WHEN_MISUNDERSTOOD,
    MISUNDERSTANDS_EASY,
    MISUNDERSTANDS_HARD,
    AttributeGame,
    Floats,
)


class AttributeSpeaker(ABC):
    """Plays B episodes at once. It is told its own differences and rewards, and nothing of the listener."""

    # Whether shallow copies may play at once, on threads: `begin` must make anew all that playing changes.
    concurrent = False

    def begin(self, episodes: int, attributes: int, rng: np.random.Generator) -> None:
        self.rng = rng

    @abstractmethod
    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        """[..., B, A] to [..., B]. Several games at once are evaluation games, which teach it nothing."""

    def observe(self, differences: Floats, attribute: Indices, reward: Floats) -> None:  # noqa: B027
        """The outcome of one practice game."""

    def embedding(self) -> Floats | None:
        """[B, E]: what it makes of each listener so far."""
        return None


class RandomSpeaker(AttributeSpeaker):
    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        return self.rng.integers(differences.shape[-1], size=differences.shape[:-1])


class ReactiveSpeaker(AttributeSpeaker):
    """Keeps to one attribute until it fails, then tries another at random."""

    def begin(self, episodes: int, attributes: int, rng: np.random.Generator) -> None:
        super().begin(episodes, attributes, rng)
        self.current = rng.integers(attributes, size=episodes)

    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        return np.broadcast_to(self.current, differences.shape[:-1])

    def observe(self, differences: Floats, attribute: Indices, reward: Floats) -> None:
        count = differences.shape[-1]
        other = (attribute + self.rng.integers(1, max(2, count), size=len(attribute))) % count
        self.current = np.where(reward > 0, attribute, other)


class BayesSpeaker(AttributeSpeaker):
    """A reference that knows the rules and the clusters, but not which listener it has.

    It keeps the exact posterior over clusters and over each attribute being understood, and always names the
    attribute of highest expected reward. If listeners perceive differently, it allows for that.
    """

    concurrent = True

    def __init__(self, game: AttributeGame) -> None:
        self.easy = (~game.hard).astype(np.float32)
        ours, theirs = game.sample
        self.shared = np.array_equal(ours, theirs)
        # Expected reward by band of the speaker's own difference, if understood and if not.
        self.edges = game.thresholds if self.shared else np.percentile(np.abs(ours), [10, 30, 50, 70, 90])
        band = self._band(ours).ravel()
        agree = np.sign(ours * theirs)
        gains = [agree * (np.abs(theirs) >= limit) for limit in game.thresholds]
        sizes = np.bincount(band, minlength=len(self.edges) + 1).clip(1)
        self.if_understood, self.if_not = (
            (np.bincount(band, gain.ravel(), len(sizes)) / sizes).astype(np.float32) for gain in gains
        )
        self.if_not *= 1 - GUESSES_WHEN_MISUNDERSTOOD

    def begin(self, episodes: int, attributes: int, rng: np.random.Generator) -> None:
        self.posterior = np.full((episodes, len(self.easy)), 1 / len(self.easy), np.float32)
        # The chance that each attribute is understood, if it is easy for this listener's cluster and if hard.
        self.understood = np.empty((2, episodes, attributes), np.float32)
        self.understood[0], self.understood[1] = 1 - MISUNDERSTANDS_EASY, 1 - MISUNDERSTANDS_HARD

    def name_attribute(self, differences: Floats, practising: bool) -> Indices:
        easy, band = self.posterior @ self.easy, self._band(differences)
        understood = easy * self.understood[0] + (1 - easy) * self.understood[1]
        value = understood * self.if_understood[band] + (1 - understood) * self.if_not[band]
        return np.asarray(value.argmax(-1))

    def observe(self, differences: Floats, attribute: Indices, reward: Floats) -> None:
        rows = np.arange(len(attribute))
        band = self._band(differences[rows, attribute])
        if_understood, if_not = (
            1 + 0.999 * reward * gain[band] for gain in (self.if_understood, self.if_not)
        )
        before = self.understood[:, rows, attribute]
        evidence = before * if_understood + (1 - before) * if_not
        self.understood[:, rows, attribute] = before * if_understood / evidence
        self.posterior *= np.where(self.easy.T[attribute], evidence[0][:, None], evidence[1][:, None])
        self.posterior /= self.posterior.sum(1, keepdims=True)

    def _band(self, differences: Floats) -> Indices:
        size = np.abs(differences)
        band = np.zeros(size.shape, np.int64)
        for edge in self.edges:
            band += (size >= edge) & (size > 0)
        return band
