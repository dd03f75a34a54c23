import math

import numpy as np
import pytest
import torch
from sklearn.metrics import mutual_info_score

from refpop.agents.attribute_speakers import BayesSpeaker, RandomSpeaker, ReactiveSpeaker
from refpop.agents.embedding_speaker import EmbeddingSpeaker, SpeakerNetwork, values_of
from refpop.agents.episode_memory import EpisodeMemory
from refpop.common.hardware import initialising
from refpop.datasets.imageset import ImageSet
from refpop.envs.attribute.rules import AttributeGame, hard_attributes
from refpop.metrics import variation_of_information
from refpop.populations.games.attribute import cluster_embeddings, reward_curve
from refpop.populations.games.attribute_training import (
    SpeakerTrainer,
    SpeakerTraining,
    optimiser_for,
    train_speaker,
)

SPLITS = {"train": np.arange(300), "test": np.arange(300, 600)}
SCORES = np.random.default_rng(0).random((600, 40), np.float32)
HARD = hard_attributes([""] * 40, "random", 5, 0.9, seed=0)


def game_on(split, listener_scores=SCORES):
    images = ImageSet([], np.zeros(600, int), [], SPLITS, SPLITS["test"])
    return AttributeGame(images, split, SCORES, listener_scores, HARD, 200, seed=0)


def reward_after(speaker, games, game=None):
    return reward_curve(speaker, game or game_on("test"), [games], 5, 1500, seed=0)[games].mean()


def test_clusters_and_listeners_have_the_papers_rates():
    assert HARD.sum(1).tolist() == [36] * 5
    by_type = hard_attributes(["a_color::x", "b_shape::y", "c_color::z"], "type", 25, 0.9, seed=0)
    assert by_type.tolist() == [[True, False, True], [False, True, False]]
    train, test = game_on("train"), game_on("test")
    hard = HARD[test.cluster]
    assert [test.misunderstood[hard].mean(), test.misunderstood[~hard].mean()] == pytest.approx(
        [0.95, 0.05], abs=0.01
    )
    assert (train.misunderstood != test.misunderstood).any(1).mean() > 0.9
    # The distance between two uniform numbers has the quantiles 1 - sqrt(1 - p).
    assert test.thresholds.tolist() == pytest.approx([1 - math.sqrt(0.9), 1 - math.sqrt(0.1)], abs=0.01)


def test_rewards_follow_understanding_and_thresholds():
    game, rng = game_on("test"), np.random.default_rng(0)
    episodes, named = game.deal(20_000, 10, rng), rng.integers(40, size=(10, 20_000))
    assert (episodes.target != episodes.confounder).all()
    assert min(episodes.target.min(), episodes.confounder.min()) == 300
    rewards = game.play(episodes, slice(None), named)
    lost = game.misunderstood[episodes.listener, named]
    band = np.digitize(
        np.abs(SCORES[episodes.target, named] - SCORES[episodes.confounder, named]), game.thresholds
    )
    assert (rewards[~lost & (band > 0)] == 1).all()
    means = [rewards[cell].mean() for cell in (~lost & (band == 0), lost & (band < 2), lost & (band == 2))]
    assert means == pytest.approx([0, 0, 0.1], abs=0.04)
    contrary = game_on("test", 1 - SCORES).play(episodes, slice(None), named)
    assert contrary[~lost & (band == 2)].mean() == -1


def test_the_baselines_rank_as_they_should():
    random, reactive, bayes = (
        reward_after(s, 20) for s in (RandomSpeaker(), ReactiveSpeaker(), BayesSpeaker(game_on("train")))
    )
    assert random == pytest.approx(0.14 * 0.9 + 0.86 * 0.01, abs=0.03)
    assert random + 0.2 < reactive < bayes - 0.1
    assert bayes > 0.93


def trained(hidden, epsilon, game):
    with initialising(0):
        speaker = EmbeddingSpeaker(SpeakerNetwork(40, hidden), epsilon)
    for _ in train_speaker(speaker, optimiser_for(speaker), game, SpeakerTraining(100, 0.03, 20, 5), seed=0):
        pass
    return speaker


@pytest.mark.parametrize("epsilon", [0.1, None], ids=["epsilon_greedy", "active"])
def test_an_embedding_finds_out_new_listeners(epsilon):
    speaker = trained(16, epsilon, game_on("train"))
    assert reward_after(speaker, 20) > 0.85 > reward_after(speaker, 1) + 0.2
    found = cluster_embeddings(speaker, game_on("test"), 20, 1000, seed=0)
    assert found.vi < 0.6 * found.vi_random


def test_without_an_embedding_practice_is_useless():
    speaker = trained(0, 0.1, game_on("train"))
    assert 0.2 < reward_after(speaker, 20) < 0.6
    assert reward_after(speaker, 20) == pytest.approx(reward_after(speaker, 1), abs=0.05)
    assert cluster_embeddings(speaker, game_on("test"), 20, 10, seed=0) is None


@pytest.mark.parametrize("games", [1, 7])
def test_the_memory_has_the_outputs_and_gradients_of_torchs_lstm(games):
    with initialising(0):
        network, named, weighting = (
            SpeakerNetwork(9, 5),
            torch.randint(9, (games, 4)),
            torch.randn(games, 4, 5),
        )
        rewards = torch.randn(games, 4).sign()
    memory = EpisodeMemory(network.reading, network.lstm, 4, learning=True)
    played = torch.stack(list(map(memory.add, named, rewards)))
    expected = network.lstm(network.reading[named] * rewards[..., None])[0]
    torch.testing.assert_close(played, expected)
    weights = [network.reading, *network.lstm.parameters()]
    torch.testing.assert_close(
        *(
            torch.autograd.grad((each * weighting).sum(), weights)
            for each in (memory.embeddings()[1:], expected)
        )
    )


def test_a_speaker_plays_by_the_values_that_it_fits():
    with initialising(0):
        network, embeddings, differences = SpeakerNetwork(9, 5), torch.randn(9, 5), torch.randn(9, 9)
        torch.nn.init.normal_(network.own)
    torch.testing.assert_close(
        values_of(embeddings, differences, *network.terms()).diag(),
        network.named_values(embeddings, differences.diag(), torch.arange(9)),
    )


def test_threads_change_neither_learning_nor_scores():
    def outcome(threads):
        torch.set_num_threads(threads)
        with initialising(0):
            speakers = {str(e): EmbeddingSpeaker(SpeakerNetwork(40, 8), e) for e in (0.1, None, 1)}
        training = {name: SpeakerTraining(2 + n, 0.03, 5, 2) for n, name in enumerate(speakers)}
        trainer = SpeakerTrainer(speakers, game_on("train"), training)
        assert list(trainer.run(stride=threads)) == [1, 2, 3, 4]
        scored = [*speakers.values(), BayesSpeaker(game_on("train"))]
        return trainer.curves, [
            reward_curve(each, game_on("test"), [3], 2, 1200, 0)[3].tolist() for each in scored
        ]

    before = torch.get_num_threads()
    try:
        assert outcome(1) == outcome(3)
    finally:
        torch.set_num_threads(before)


def test_variation_of_information():
    assert variation_of_information(["a", "a", "b"], [7, 7, 2]) == 0
    assert variation_of_information([0, 0, 1, 1], [0, 1, 0, 1]) == 2
    assert variation_of_information([0, 0, 1, 1], [0, 0, 0, 0]) == 1
    a, b = np.random.default_rng(0).integers(6, size=(2, 50))
    nats = mutual_info_score(a, a) + mutual_info_score(b, b) - 2 * mutual_info_score(a, b)
    assert variation_of_information(a, b) == pytest.approx(nats / math.log(2))
