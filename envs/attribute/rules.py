"""The attribute game's rules (Corona, Alaniz and Akata 2019), batched. Training and every env play by them.

A speaker names one attribute in which the target differs from a confounder. The listener, who may not
understand that attribute, picks one of the two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng
from refpop.datasets.attributes import attribute_types
from refpop.datasets.imageset import ImageSet, Indices

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Games = int | slice  # which of an episode's games

MISUNDERSTANDS_HARD, MISUNDERSTANDS_EASY = 0.95, 0.05
GUESSES_WHEN_MISUNDERSTOOD = 0.9
THRESHOLD_PERCENTILES = (10, 90)  # for an attribute that is understood, and for one that is not
THRESHOLD_PAIRS = 4000


def hard_attributes(
    names: Sequence[str], by: Literal["random", "type"], clusters: int, hard_share: float, seed: int
) -> Flags:
    """[K, A]: what each cluster of listeners finds hard: a random share, or all attributes of one type."""
    if by == "type":
        types = np.array(attribute_types(names))
        if len(set(types)) < 2:
            raise InputError(
                "clusters by type need attributes named like 'type: value', of two or more types"
            )
        return np.asarray(np.unique(types)[:, None] == types)
    hard = np.arange(len(names)) < int(hard_share * len(names))
    return derive_rng(seed, "clusters").permuted(np.tile(hard, (clusters, 1)), axis=1)


@dataclass(frozen=True)
class Episodes:
    """B episodes of T games, each episode with one listener."""

    listener: Indices  # [B]
    target: Indices  # [T, B] images
    confounder: Indices  # [T, B] images
    position: Indices  # [T, B] where the listener is shown the target: 0 or 1
    distracted: Flags  # [T, B] whether it would guess at a misunderstood attribute, however clear
    guess: Indices  # [T, B] the position that it would guess


def pool_of(images: ImageSet, split: str) -> Indices:
    if (size := len(images.splits[split])) < 2:
        raise InputError(f"data: a game needs 2 images, and the {split} split has {size}; add more")
    return images.splits[split]


class AttributeGame:
    """One split's images, and listeners drawn for that split alone from the given clusters."""

    def __init__(
        self,
        images: ImageSet,
        split: str,
        speaker_scores: Floats,
        listener_scores: Floats,
        hard: Flags,
        per_cluster: int,
        seed: int,
    ) -> None:
        """Both tables of scores are [N, A]."""
        self.images, self.pool, self.hard = images, pool_of(images, split), hard
        self.speaker_scores, self.listener_scores = speaker_scores, listener_scores
        self.attributes = hard.shape[1]
        self.cluster = np.repeat(np.arange(len(hard)), per_cluster)
        risk = np.where(hard, MISUNDERSTANDS_HARD, MISUNDERSTANDS_EASY)[self.cluster]
        self.misunderstood = derive_rng(seed, "listeners", split).random(risk.shape) < risk
        # What listeners can tell apart is measured on training images, whichever split is played.
        first, second = _distinct_pairs(
            images.splits["train"], (THRESHOLD_PAIRS,), derive_rng(seed, "thresholds")
        )
        theirs, ours = (scores[first] - scores[second] for scores in (listener_scores, speaker_scores))
        self.thresholds = np.percentile(np.abs(theirs), THRESHOLD_PERCENTILES).astype(np.float32)
        self.sample = ours, theirs

    def deal(self, episodes: int, games: int, rng: np.random.Generator) -> Episodes:
        shape = games, episodes
        position, guess = rng.integers(2, size=(2, *shape))
        listener = rng.integers(len(self.cluster), size=episodes)
        distracted = rng.random(shape) < GUESSES_WHEN_MISUNDERSTOOD
        return Episodes(listener, *_distinct_pairs(self.pool, shape, rng), position, distracted, guess)

    def differences(self, episodes: Episodes, game: Games) -> Floats:
        """[..., B, A]: all that the speaker sees: its scores for the target less the confounder's."""
        scores = self.speaker_scores
        return scores.take(episodes.target[game], 0) - scores.take(episodes.confounder[game], 0)

    def hear(self, episodes: Episodes, game: Games, attribute: Indices) -> tuple[Floats, Floats]:
        """All that the listener has, each [..., B]: the speaker's claim, and its own view.

        The claim is 1 if the target has more of the attribute and -1 if less. The view is the listener's
        score for the image at position 0 less that at position 1, or 0 where it cannot tell.
        """
        target, confounder = episodes.target[game], episodes.confounder[game]
        claim = np.sign(self.speaker_scores[target, attribute] - self.speaker_scores[confounder, attribute])
        own = self.listener_scores[target, attribute] - self.listener_scores[confounder, attribute]
        lost = self.misunderstood[episodes.listener, attribute]
        tells = (np.abs(own) >= self.thresholds.take(lost)) & ~(lost & episodes.distracted[game])
        return claim, np.where(episodes.position[game], -own, own) * tells

    def play(self, episodes: Episodes, game: Games, attribute: Indices) -> Floats:
        """The rewards [..., B] for naming `attribute` to the simulated listeners."""
        choice = simulated_choice(*self.hear(episodes, game, attribute), episodes.guess[game])
        return reward(choice, episodes.position[game])


def simulated_choice(claim: Floats, view: Floats, guess: Indices) -> Indices:
    agreement = claim * view
    return np.where(agreement == 0, guess, agreement < 0)


def reward(choice: Any, position: Any) -> Floats:
    return np.where(choice == position, np.float32(1), np.float32(-1))


def _distinct_pairs(
    pool: Indices, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[Indices, Indices]:
    first = rng.integers(len(pool), size=shape)
    return pool[first], pool[(first + rng.integers(1, len(pool), size=shape)) % len(pool)]
