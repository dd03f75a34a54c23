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


def test_a_perfect_language_scores_one_on_attributes_in_any_form():
    for meanings in (VALUES, VALUES + 1, VALUES.astype(float), VALUES.astype(str), MEANINGS.astype(int)):
        assert topsim(PERFECT, meanings) == pytest.approx(1)


MESSAGE_DISTANCES = {
    "edit": Levenshtein.distance,
    "normalised_edit": lambda a, b: Levenshtein.distance(a, b) / ((len(a) + len(b)) / 2 or 1),
    "hamming": lambda a, b: sum(x != y for x, y in itertools.zip_longest(a, b)),
}


@pytest.mark.parametrize("message_distance", MESSAGE_DISTANCES)
@pytest.mark.parametrize("meaning_distance", ["cosine", "hamming", "euclidean", "manhattan", "jaccard"])
def test_every_choice_of_distances_agrees_with_scipy(meaning_distance, message_distance):
    rng = np.random.default_rng(0)
    messages = [rng.integers(1, 4, rng.integers(0, 6)).tolist() for _ in range(40)]
    meanings = rng.integers(2 if meaning_distance == "jaccard" else 4, size=(40, 9))
    apart = [MESSAGE_DISTANCES[message_distance](*pair) for pair in itertools.combinations(messages, 2)]
    expected = spearmanr(apart, pdist(meanings, meaning_distance.replace("manhattan", "cityblock")).round(10))
    got = topsim(messages, meanings, meaning_distance=meaning_distance, message_distance=message_distance)
    assert got == pytest.approx(expected[0])


def test_unknown_attributes_are_left_out_of_a_pair():
    meanings = [[0, 0], [0, None], [1, 0], [None, 1], [None, None]]
    # The pairs with an attribute in common are 01, 02, 03, 12 and 23.
    expected = spearmanr([0, 0.5, 1, 1, 1], [0, 1, 2, 1, 2])[0]
    assert topsim([[1, 1], [1, 1], [2, 1], [3, 3], [4]], meanings) == pytest.approx(expected)


@pytest.mark.parametrize(
    "meanings",
    [
        VALUES / 3,
        np.linspace(0, 1, 16),
        np.random.default_rng(0).integers(256, size=(16, 784)),
        [["red", row / 7] for row in range(16)],
    ],
)
def test_meanings_that_could_be_attributes_or_vectors_need_a_distance(meanings):
    with pytest.raises(ValueError, match="meaning_distance"):
        topsim(PERFECT, meanings)
