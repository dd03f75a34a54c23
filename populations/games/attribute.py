"""Play the attribute game, and score a speaker on episodes that depend on the seed alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from refpop.agents.attribute_speakers import AttributeSpeaker, Floats
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_rng
from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import AttributeGame, Episodes
from refpop.metrics import variation_of_information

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


def _batches(
    speaker: AttributeSpeaker,
    game: AttributeGame,
    count: int,
    games: int,
    seed: int,
    track: Track,
    stage: str,
) -> Iterator[Episodes]:
    starts = range(0, count, EPISODES_PER_BATCH)
    for start in track(starts, len(starts), stage):
        yield _begin(speaker, game, min(EPISODES_PER_BATCH, count - start), games, seed, start)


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
    rewards: dict[int, list[Floats]] = {mark: [] for mark in sorted(marks)}
    last = max(marks)
    for episodes in _batches(speaker, game, count, last + evaluation_games, seed, track, "Scoring"):
        for played in range(last + 1):
            if played in rewards:
                rewards[played].append(examine(speaker, game, episodes, slice(last, None))[1].mean(0))
            if played < last:
                practise(speaker, game, episodes, played)
    return {mark: np.concatenate(parts) for mark, parts in rewards.items()}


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
    embeddings, truths = [], []
    for episodes in _batches(speaker, game, count, games, seed, track, "Embedding listeners"):
        for number in range(games):
            practise(speaker, game, episodes, number)
        if (embedding := speaker.embedding()) is None:
            return None
        embeddings.append(embedding)
        truths.append(game.cluster[episodes.listener])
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
