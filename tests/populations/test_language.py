from dataclasses import replace

import numpy as np
import pytest

from refpop import metrics
from refpop.envs.channel import Channel
from refpop.populations.language import PERMUTATIONS, Corpus, SharedMeanings, as_factors, measure
from refpop.runners.api import train

RNG = np.random.default_rng(0)
FACTORS = RNG.integers(4, size=(80, 3))
NO_FACTORS = FACTORS[:, :0]
VECTORS = (np.eye(4)[FACTORS].reshape(80, 12) + RNG.normal(0, 0.3, (80, 12))).astype(np.float32)
NOISE = RNG.normal(size=(80, 5)).astype(np.float32)
CORPUS = Corpus(
    FACTORS + np.array([1, 5, 9]), Channel(13, 3), FACTORS[:, 0], VECTORS, NOISE, VECTORS, FACTORS
)


def test_true_attributes_drive_the_shared_metrics():
    scores = measure(CORPUS, {}, baselines=False)
    assert scores["topsim_shared"]["value"] == pytest.approx(1)
    assert scores["posdis"]["value"] > 0.9 < scores["bosdis"]["value"]


def test_without_true_attributes_disentanglement_is_undefined():
    scores = measure(replace(CORPUS, factors=NO_FACTORS), {}, baselines=True)
    assert (
        scores["posdis"]
        == scores["bosdis"]
        == {"value": None, "undefined": "the data has no true attributes that are discrete"}
    )
    assert scores["topsim_shared"] == scores["topsim"]


@pytest.mark.parametrize("variable_length", [True, False])
def test_values_and_baselines_are_those_of_the_public_functions(variable_length):
    channel = Channel(4, 3, variable_length)
    messages = channel.transmit(FACTORS)
    scores = measure(replace(CORPUS, messages=messages, channel=channel), {}, baselines=True)
    for name, (metric, *about) in {
        "topsim": (metrics.topsim, VECTORS),
        "topsim_shared": (metrics.topsim, FACTORS),
        "dissim": (metrics.dissim, NOISE),
        "posdis": (metrics.posdis, FACTORS),
        "bosdis": (metrics.bosdis, FACTORS),
        "class_information": (metrics.class_information, CORPUS.labels),
        "vocabulary_area": (metrics.vocabulary_area, CORPUS.labels, 4),
    }.items():
        luck = metrics.permutation_baseline(
            metric, messages, *about, eos=channel.end, permutations=PERMUTATIONS
        )
        expected = {"value": metric(messages, *about, eos=channel.end), "baseline": luck.mean}
        assert scores[name] == pytest.approx(expected, abs=1e-6)


def test_the_shared_space_counts_each_backbone_once_in_any_order():
    one, other = (
        SharedMeanings(each, NO_FACTORS) for each in ([VECTORS, NOISE], [NOISE, NOISE.copy(), VECTORS])
    )
    expected = np.mean([metrics.topsim(CORPUS.messages, space) for space in (VECTORS, NOISE)])
    for shared in (one, other):
        assert measure(CORPUS, {}, False, shared)["topsim_shared"]["value"] == pytest.approx(expected)
    np.testing.assert_equal(one.vectors, other.vectors)


def test_factors_come_from_groups_and_lone_columns_and_may_be_unknown():
    attributes = np.array([[np.nan, 0.7, 1], [0.6, 0.4, 0], [np.nan, np.nan, np.nan], [0, 0, 1]], np.float32)
    factors = as_factors(attributes, ["colour: red", "colour: blue", "striped"])
    np.testing.assert_equal(factors, [[1, 1], [0, 0], [np.nan, np.nan], [np.nan, 1]])


def test_scaled_levels_are_factors_and_continuous_attributes_are_not():
    np.testing.assert_equal(as_factors(FACTORS / 3, "abc"), FACTORS)
    assert as_factors(np.abs(NOISE) / 5, "abcde").shape == (80, 0)


def test_in_a_run_the_attributes_of_an_npz_drive_the_metrics(tmp_path):
    values = np.tile(FACTORS, (3, 1)).astype(float)
    values[::7, 0] = np.nan
    noise = np.random.default_rng(0).normal(0, 0.1, (240, 12))
    np.savez(tmp_path / "one.npz", features=np.tile(VECTORS, (3, 1)) + noise, attributes=values)
    seen = []

    def hamming(corpus):
        seen.append(corpus.factors)
        return metrics.topsim(corpus.messages, corpus.factors, meaning_distance="hamming")

    config = {
        "data": {"path": str(tmp_path / "one.npz")},
        "train": {"steps": 10},
        "agents": [{"name": "a"}, {"name": "b"}],
    }
    run = train(config, {"metrics": [hamming]}, out=tmp_path / "run", quiet=True)
    scores = run.results["language"]["senders"]["a"]
    assert scores["topsim_shared"]["value"] == pytest.approx(scores["hamming"]["value"])
    assert scores["posdis"]["value"] > 0
    assert np.isnan(seen[-1]).any(0).tolist() == [True, False, False]


def test_in_a_run_the_order_of_agents_does_not_choose_the_shared_space(tmp_path):
    rng, seen = np.random.default_rng(0), []
    np.savez(
        tmp_path / "two.npz",
        left=rng.normal(size=(200, 6)),
        right=rng.normal(size=(200, 4)),
        labels=np.arange(200) % 4,
    )

    def spy(corpus):
        seen.append(corpus.meanings)
        return 0.0

    agents = [{"name": name, "encoder": {"type": "precomputed", "array": name}} for name in ("left", "right")]
    spaces = []
    for number, listed in enumerate((agents, agents[::-1])):
        config = {"data": {"path": str(tmp_path / "two.npz")}, "agents": listed, "train": {"steps": 2}}
        run = train(config, {"metrics": [spy]}, out=tmp_path / str(number), quiet=True)
        assert run.results["language"]["senders"]["left"]["posdis"]["value"] is None
        spaces.append(seen[-1])
    assert spaces[0].shape[1] == 10
    np.testing.assert_equal(*spaces)
