import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from refpop.common.errors import InputError
from refpop.envs.rules import Dealer, draw_distinct, wins

LABELS = np.arange(200) % 5
SPLIT = np.arange(50, 150)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@given(
    st.sampled_from(["uniform", "same_class", "other_classes"]),
    st.integers(1, 19),
    st.sampled_from([1, 7, 300]),
)
def test_candidates_are_distinct_and_follow_the_sampling(sampling, distractors, games):
    deal = Dealer(SPLIT, LABELS, distractors, sampling).deal(3, games, seeded())
    candidates = deal.candidates
    assert candidates.shape == (3, games, distractors + 1)
    assert (candidates.sort().values.diff() > 0).all()
    assert np.isin(candidates, SPLIT).all()
    like_target = (LABELS[candidates] == LABELS[deal.target_image][..., None]).sum(-1)
    if sampling != "uniform":
        assert (like_target == (distractors + 1 if sampling == "same_class" else 1)).all()


@pytest.mark.parametrize("sampling", ["uniform", "same_class", "other_classes"])
@pytest.mark.parametrize("shape", [(20_000, 1), (1000, 20)])
def test_no_position_or_index_gives_the_target_away(sampling, shape):
    deal = Dealer(SPLIT, LABELS, 3, sampling).deal(*shape, seeded())
    candidates = deal.candidates
    for guess in (torch.zeros_like(deal.target), candidates.argmax(-1), candidates.argmin(-1)):
        assert wins(guess, deal.target).float().mean() == pytest.approx(0.25, abs=0.015)
    assert chisquare(deal.target.flatten().bincount()).pvalue > 0.001
    assert chisquare(deal.target_image.flatten().bincount()[50:]).pvalue > 0.001


@pytest.mark.parametrize(("limit", "count"), [(4, 2), (7, 2), (11, 3)])
def test_every_set_is_equally_likely(limit, count):
    drawn = draw_distinct(torch.full((20_000,), limit), limit, count, seeded()).sort().values
    sets, counts = drawn.unique(dim=0, return_counts=True)
    assert list(map(tuple, sets.tolist())) == list(itertools.combinations(range(limit), count))
    assert chisquare(counts).pvalue > 0.001


def test_a_class_too_small_for_same_class_games_is_never_shown():
    labels = np.array([0] * 2 + [1] * 10)
    assert Dealer(np.arange(12), labels, 3, "same_class").deal(1, 200, seeded()).candidates.min() == 2


def test_too_few_images_gives_the_numbers():
    with pytest.raises(InputError, match=r"5 distractors.* 4 images of the val split offer 3"):
        Dealer(np.arange(4), LABELS, 5, split="val")
