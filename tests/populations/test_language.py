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
        == {"value": None, "undefined": "the data has no true attributes"}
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
    attributes = np.array(
        [[np.nan, 0.7, 0.9], [0.6, 0.4, 0], [np.nan, np.nan, np.nan], [0, 0, 1]], np.float32
    )
    factors = as_factors(attributes, ["colour: red", "colour: blue", "striped"])
    np.testing.assert_equal(factors, [[1, 1], [0, 0], [np.nan, np.nan], [np.nan, 1]])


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
