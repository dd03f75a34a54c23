import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from refpop.metrics import UndefinedMetric, topsim

VALUES = np.array(list(itertools.product(range(4), repeat=2)))
MEANINGS = np.eye(4)[VALUES].reshape(16, 8)
PERFECT = VALUES + np.array([1, 5])


def test_worked_example():
    # Cosine distances rank 1.5, 3, 1.5 and edit distances rank 1, 2.5, 2.5.
    assert topsim([[1], [2], [3, 3]], [[1, 0], [1, 1], [0, 1]]) == pytest.approx(0.5)


def test_a_perfect_language_scores_one_whatever_follows_the_end():
    tails = np.random.default_rng(0).integers(1, 9, (16, 4))
    tailed = np.hstack([PERFECT, np.zeros((16, 1), int), tails])
    assert topsim(PERFECT, MEANINGS) == topsim(tailed, MEANINGS) == pytest.approx(1)
    assert topsim(tailed, MEANINGS, eos=None) < 0.8


@given(st.integers(0, 1000), st.integers(8, 40))
def test_it_agrees_with_the_plain_definition(seed, items):
    rng = np.random.default_rng(seed)
    messages = [rng.integers(1, 4, rng.integers(0, 6)).tolist() for _ in range(items)]
    meanings = rng.normal(size=(items, 5))
    edits = [Levenshtein.distance(*pair) for pair in itertools.combinations(messages, 2)]
    assert topsim(messages, meanings) == pytest.approx(spearmanr(edits, pdist(meanings, "cosine"))[0])


def test_a_large_input_is_sampled_by_the_seed():
    meanings = np.random.default_rng(0).normal(size=(400, 6))
    messages = 1 + (meanings > 0)
    first, again, other = (topsim(messages, meanings, max_items=150, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first == pytest.approx(topsim(messages, meanings), abs=0.05)


@pytest.mark.parametrize(
    ("messages", "meanings"),
    [
        ([[1]] * 16, MEANINGS),
        (PERFECT, np.ones((16, 3))),
        (PERFECT, 0 * MEANINGS),
        (PERFECT[:2], MEANINGS[:2]),
    ],
)
def test_an_undefined_value_says_so(messages, meanings):
    with pytest.raises(UndefinedMetric):
        topsim(messages, meanings)
