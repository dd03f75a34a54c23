import itertools
import math

import numpy as np
import pytest
from emlangkit import metrics as emlangkit
from hypothesis import given
from hypothesis import strategies as st

from refpop import metrics
from refpop.metrics import UndefinedMetric

MEANINGS = np.array(list(itertools.product(range(4), repeat=2)))
# The first position names the first attribute with 1-4, and the second the other with 5-8.
COMPOSITIONAL = MEANINGS + np.array([1, 5])


def test_worked_values():
    assert metrics.posdis(COMPOSITIONAL, MEANINGS) == pytest.approx(1)
    assert metrics.bosdis(COMPOSITIONAL, MEANINGS) == pytest.approx(1)
    assert metrics.posdis(1 + MEANINGS.sum(1, keepdims=True) % 4, MEANINGS) == pytest.approx(0)
    # With one set of symbols for both attributes, a symbol's count tells of both alike.
    assert metrics.bosdis(MEANINGS + 1, MEANINGS) == pytest.approx(0)
    messages = [[1, 2, 0], [1, 2], [3], [0, 7]]
    assert metrics.message_entropy(messages) == 1.5
    assert metrics.mutual_information(messages, list("aabb")) == 1
    assert metrics.mutual_information(messages, list("abab")) == 0.5
    assert (metrics.message_length(messages), metrics.distinct_messages(messages)) == (1.25, 3)
    assert (metrics.message_length(messages, None), metrics.distinct_messages(messages, None)) == (2, 4)
    assert metrics.language_similarity(messages, [[1, 2], [1, 3], [4, 4], []]) == (1 + 0.5 + 0 + 1) / 4
    assert metrics.vocabulary_area(messages, list("aabb"), vocab_size=5) == 3 / 8
    usage = metrics.vocabulary_usage(messages, list("aabb"), vocab_size=4)
    assert usage.tolist() == [[[0, 2, 0, 0], [0, 0, 0, 1]], [[0, 0, 2, 0], [0, 0, 0, 0]]]
    assert metrics.dissim(COMPOSITIONAL, np.eye(4)[MEANINGS].reshape(16, 8)) == pytest.approx(1)
    assert metrics.estimate([1, 2, 3]) == pytest.approx((2, 4.303 / math.sqrt(3), 3), abs=1e-3)
    assert metrics.estimate([1]).margin is None


@given(st.integers(0, 999))
def test_symbols_after_the_end_change_nothing(seed):
    rng = np.random.default_rng(seed)
    tailed, meanings = rng.integers(4, size=(30, 5)), rng.integers(1, 4, size=(30, 3))
    clean = [list(itertools.takewhile(bool, message)) for message in tailed]
    for metric, arguments in {
        metrics.posdis: [meanings],
        metrics.bosdis: [meanings],
        metrics.dissim: [meanings],
        metrics.mutual_information: [meanings[:, 0]],
        metrics.vocabulary_area: [meanings[:, 0], 4],
        metrics.language_similarity: [tailed[::-1]],
        metrics.message_entropy: [],
        metrics.message_length: [],
        metrics.distinct_messages: [],
    }.items():
        assert metric(tailed, *arguments) == metric(clean, *arguments)


@pytest.mark.parametrize("seed", range(3))
def test_emlangkit_agrees_on_messages_of_full_length(seed):
    rng = np.random.default_rng(seed)
    meanings = rng.integers(4, size=(150, 3))
    messages = 1 + np.where(
        rng.random((150, 3)) < 0.3, rng.integers(6, size=(150, 3)), meanings + np.arange(3)
    )
    assert metrics.posdis(messages, meanings) == pytest.approx(emlangkit.compute_posdis(messages, meanings))
    assert metrics.bosdis(messages, meanings) == pytest.approx(emlangkit.compute_bosdis(messages, meanings))
    assert metrics.message_entropy(messages) == pytest.approx(emlangkit.compute_entropy(messages))
    theirs = emlangkit.compute_mutual_information(messages, meanings[:, :1])
    assert metrics.mutual_information(messages, meanings[:, 0]) == pytest.approx(theirs)
    vectors = meanings + rng.normal(size=meanings.shape)
    theirs, _ = emlangkit.compute_topographic_similarity(messages, vectors, "cosine")
    assert metrics.topsim(messages, vectors) == pytest.approx(theirs)


def test_a_baseline_exposes_a_score_that_is_luck():
    rng = np.random.default_rng(0)
    random, meanings = rng.integers(1, 50, size=(60, 4)), rng.integers([2, 30], size=(60, 2))
    luck = metrics.permutation_baseline(metrics.posdis, random, meanings)
    assert luck.mean > 0.4
    assert metrics.posdis(random, meanings) == pytest.approx(luck.mean, abs=3 * luck.deviation)
    assert metrics.permutation_baseline(metrics.posdis, COMPOSITIONAL, MEANINGS).mean < 0.3


def test_large_inputs_are_sampled_by_seed():
    messages, meanings = np.random.default_rng(0).integers(1, 5, size=(2, 500, 3))
    first, again, other = (metrics.posdis(messages, meanings, max_items=50, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("metric", [metrics.posdis, metrics.bosdis])
def test_undefined_values_say_so(metric):
    for messages, meanings in (
        ([[1, 2]] * 16, MEANINGS),
        ([[0]] * 16, MEANINGS),
        (COMPOSITIONAL, MEANINGS[:, :1]),
    ):
        with pytest.raises(UndefinedMetric):
            metric(messages, meanings)
    with pytest.raises(ValueError, match="discrete"):
        metric(COMPOSITIONAL, MEANINGS / 3)


@pytest.mark.parametrize("items", [8, 200])
def test_cka_ignores_rotation_and_scale_and_is_a_squared_correlation(items):
    x, y = np.random.default_rng(0).normal(size=(2, items, 20))
    assert metrics.cka(x, 3 * x @ np.linalg.qr(y.T @ y + np.eye(20))[0] + 1) == pytest.approx(1)
    assert metrics.cka(x[:, :1], y[:, :1]) == pytest.approx(np.corrcoef(x[:, 0], y[:, 0])[0, 1] ** 2)
    assert metrics.cka(x, y) == pytest.approx(metrics.cka(np.pad(x, ((0, 0), (0, 300))), y))
    with pytest.raises(UndefinedMetric):
        metrics.cka(x, 0 * y)


def test_pairwise_cka_samples_a_large_input():
    x, noise = np.random.default_rng(0).normal(size=(2, 200_000, 1))
    grid = metrics.pairwise_cka([x, x + noise, 0 * x])
    assert grid[0, 1] == metrics.cka(x, x + noise) == pytest.approx(0.5, abs=0.04)
    assert np.isnan(grid[2]).all()


def test_class_information_counts_what_can_be_read_even_if_no_message_repeats():
    rng = np.random.default_rng(0)
    labels, noise = np.arange(200) % 8, rng.integers(9, 30, size=(200, 5))
    anywhere = rng.permuted(np.c_[1 + labels, noise], axis=1)
    for messages, bits in (
        (1 + labels[:, None], 3),
        (np.c_[1 + labels, noise], 3),
        (anywhere, 3),
        (np.c_[1 + labels // 2, noise], 2),
        (np.c_[1 + labels // 4, noise], 1),
        (noise, 0),
        (np.ones((200, 2), int), 0),
    ):
        assert bits - 0.35 < metrics.class_information(messages, labels) <= bits + 0.05
        assert (
            metrics.permutation_baseline(metrics.class_information, messages, labels, permutations=3).mean
            < 0.03
        )
    assert metrics.mutual_information(noise, labels) == pytest.approx(3)


def test_class_information_reads_a_code_in_which_no_symbol_tells_alone():
    messages = 1 + np.random.default_rng(0).integers(2, size=(200, 3))
    assert metrics.class_information(messages, messages.sum(1) % 2) > 0.95
    for labels in (np.zeros(200), np.arange(200)):
        with pytest.raises(UndefinedMetric):
            metrics.class_information(messages, labels)


@pytest.mark.parametrize("metric", [metrics.posdis, metrics.bosdis])
def test_an_unknown_attribute_is_no_value_and_a_constant_one_is_no_rival(metric):
    unknown = np.vstack([MEANINGS, MEANINGS * [1, np.nan], MEANINGS * [np.nan, 1]])
    assert metric(np.tile(COMPOSITIONAL, (3, 1)), unknown) == pytest.approx(1)
    with pytest.raises(UndefinedMetric):
        metric(COMPOSITIONAL, MEANINGS * [1, 0])
