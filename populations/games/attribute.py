"""Play the attribute game, and score a speaker on episodes that depend on the seed alone."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from refpop.agents.attribute_speakers import AttributeSpeaker
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_rng
from refpop.common.threads import streamed
from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import AttributeGame, Episodes, Floats
from refpop.metrics import variation_of_information

R = TypeVar("R")
EPISODES_PER_BATCH = 500


def practise(
    speaker: AttributeSpeaker, game: AttributeGame, episodes: Episodes, number: int
) -> tuple[Indices, Floats]:
    """One game in each episode, which the speaker learns from: the attributes named, and the rewards."""
    differences = game.differences(episodes, number)
    attribute = speaker.name_attribute(differences, practising=True)
    reward = game.play(episodes, number, attribute)
    speaker.observe(differences, attribute, reward)
    return attribute, reward


def examine(
    speaker: AttributeSpeaker, game: AttributeGame, episodes: Episodes, games: slice
) -> tuple[Indices, Floats]:
    """Evaluation games, which leave the speaker as it was."""
    attributes = speaker.name_attribute(game.differences(episodes, games), practising=False)
    return attributes, game.play(episodes, games, attributes)


def _in_batches(
    play: Callable[[AttributeSpeaker, Episodes], R],
    speaker: AttributeSpeaker,
    game: AttributeGame,
    count: int,
    games: int,
    seed: int,
    track: Track,
    stage: str,
) -> Iterable[R]:
    """What `play` makes of each batch of episodes, in order."""

    def batch(start: int) -> R:
        its = copy(speaker) if speaker.concurrent else speaker
        return play(its, _begin(its, game, min(EPISODES_PER_BATCH, count - start), games, seed, start))

    starts = range(0, count, EPISODES_PER_BATCH)
    return track(streamed(batch, starts) if speaker.concurrent else map(batch, starts), len(starts), stage)


def _begin(
    speaker: AttributeSpeaker, game: AttributeGame, count: int, games: int, seed: int, start: int
) -> Episodes:
    episodes = game.deal(count, games, derive_rng(seed, "episodes", start))
    speaker.begin(count, game.attributes, derive_rng(seed, "speaker", start))
    return episodes


def reward_curve(
    speaker: AttributeSpeaker,
    game: AttributeGame,
    marks: Sequence[int],
    evaluation_games: int,
    count: int,
    seed: int,
    track: Track = silent,
) -> dict[int, Floats]:
    """For each number of practice games in `marks`, every episode's mean reward in evaluation games then."""
    last = max(marks)

    def play(speaker: AttributeSpeaker, episodes: Episodes) -> dict[int, Floats]:
        rewards = {}
        for played in range(last + 1):
            if played in marks:
                rewards[played] = examine(speaker, game, episodes, slice(last, None))[1].mean(0)
            if played < last:
                practise(speaker, game, episodes, played)
        return rewards

    batches = list(_in_batches(play, speaker, game, count, last + evaluation_games, seed, track, "Scoring"))
    return {mark: np.concatenate([batch[mark] for batch in batches]) for mark in sorted(marks)}


@dataclass(frozen=True)
class Clustering:
    embeddings: Floats
    clusters: Indices  # the true ones
    vi: float
    vi_random: float


def cluster_embeddings(
    speaker: AttributeSpeaker, game: AttributeGame, games: int, count: int, seed: int, track: Track = silent
) -> Clustering | None:
    """K-means on the embeddings after `games` practice games, or None for a speaker that has none."""
    from sklearn.cluster import KMeans  # a second to import, which a study of populations is spared

    _begin(speaker, game, 1, 1, seed, 0)
    if speaker.embedding() is None:
        return None

    def play(speaker: AttributeSpeaker, episodes: Episodes) -> tuple[Floats | None, Indices]:
        for number in range(games):
            practise(speaker, game, episodes, number)
        return speaker.embedding(), game.cluster[episodes.listener]

    embeddings, truths = [], []
    for embedding, truth in _in_batches(
        play, speaker, game, count, games, seed, track, "Embedding listeners"
    ):
        if embedding is None:
            return None
        embeddings.append(embedding)
        truths.append(truth)
    points, truth, groups = np.concatenate(embeddings), np.concatenate(truths), min(len(game.hard), count)
    rng = derive_rng(seed, "k-means")
    found = KMeans(groups, n_init=3, random_state=int(rng.integers(2**31))).fit_predict(points)
    at_random = rng.integers(groups, size=count)
    return Clustering(
        points, truth, variation_of_information(found, truth), variation_of_information(at_random, truth)
    )


def sample_episodes(
    speaker: AttributeSpeaker, game: AttributeGame, games: int, count: int, seed: int
) -> tuple[Episodes, Indices, Floats]:
    """A few episodes of practice, with the attributes named and the rewards, each [T, B]."""
    episodes = _begin(speaker, game, count, games, seed, 0)
    attributes, rewards = zip(
        *(practise(speaker, game, episodes, number) for number in range(games)), strict=True
    )
    return episodes, np.stack(attributes), np.stack(rewards)
