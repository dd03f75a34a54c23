"""The forms in which people hold messages, meanings and labels."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from refpop import metrics
from refpop.common.errors import InputError

RNG = np.random.default_rng(0)
VALUES = RNG.integers(4, size=(60, 3))
# As EGG gives them: symbols go on after an end, and a last end is appended.
SAID = np.pad(
    np.where(RNG.random((60, 3)) < 0.3, RNG.integers(6, size=(60, 3)), VALUES + 1), ((0, 0), (0, 1))
)
CLEAN = [list(itertools.takewhile(bool, row)) for row in SAID.tolist()]
PADDED = [row + [None] * (3 - len(row)) for row in CLEAN]
ONE_HOT = torch.eye(6)[SAID]
GRID = np.array(list(itertools.product(range(5), repeat=2)))
PERFECT = GRID + np.array([1, 6])


def everything(messages, meanings=VALUES, labels=VALUES[:, 0]):
    return [
        metrics.topsim(messages, meanings),
        metrics.posdis(messages, meanings),
        metrics.bosdis(messages, meanings),
        metrics.permutation_baseline(metrics.posdis, messages, meanings, permutations=2).mean,
        metrics.mutual_information(messages, labels),
        metrics.class_information(messages, labels),
        metrics.vocabulary_area(messages, labels, 6),
        metrics.vocabulary_usage(messages, labels, 6).sum(),
        metrics.language_similarity(messages, CLEAN[::-1]),
        metrics.message_entropy(messages),
        metrics.message_length(messages),
        metrics.distinct_messages(messages),
    ]


MESSAGES = {
    "reinforce": torch.tensor(SAID),
    "bytes": SAID.astype(np.uint8),
    "floats": torch.tensor(SAID, dtype=torch.bfloat16),
    "gumbel": ONE_HOT.clone().requires_grad_(),
    "relaxed": (3 * ONE_HOT).softmax(-1).bfloat16(),
    "one-hot lists": ONE_HOT.long().tolist(),
    "ragged tensors": [torch.tensor(row) for row in CLEAN],
    "ragged one-hot": [rows[: len(row)] for rows, row in zip(ONE_HOT, CLEAN, strict=True)],
    "lists of scalar tensors": [list(row) for row in torch.tensor(SAID)],
    "frame": pd.DataFrame(SAID),
    "frame padded with NaN": pd.DataFrame(PADDED),
    "nullable frame": pd.DataFrame(PADDED).astype("Int64"),
    "series of lists": pd.Series(CLEAN, index=range(60, 0, -1)),
    "series of text": pd.Series([" ".join(map(str, row)) for row in CLEAN]),
}


@pytest.mark.parametrize("form", MESSAGES)
def test_every_form_of_messages_gives_the_same(form):
    assert everything(MESSAGES[form]) == pytest.approx(everything(CLEAN))


WORDS = np.array(["a", "b", "c", "d"])[VALUES]
MEANINGS = {
    "tensor": (torch.tensor(VALUES), torch.tensor(VALUES[:, :1])),
    "with grad": (torch.tensor(VALUES).bfloat16().requires_grad_(), torch.eye(4)[VALUES[:, 0]]),
    "one-hot": (torch.eye(4)[VALUES].flatten(1), list(torch.tensor(VALUES[:, 0]))),
    "one-hot by attribute": (np.eye(5)[VALUES], VALUES[:, 0] / 2),
    "dummies": (pd.get_dummies(pd.DataFrame(WORDS)), pd.Series(WORDS[:, 0], dtype="category")),
    "text": (WORDS.tolist(), WORDS[:, 0]),
    "mixed frame": (pd.DataFrame(VALUES).assign(word=WORDS[:, 0]).drop(columns=0), pd.Series(WORDS[:, 0])),
}


@pytest.mark.parametrize("form", MEANINGS)
def test_every_form_of_meanings_and_labels_gives_the_same(form):
    assert everything(CLEAN, *MEANINGS[form]) == pytest.approx(everything(CLEAN))


def test_metrics_without_messages_take_tensors():
    scores, labels = torch.eye(4)[VALUES[:, 0]].bfloat16().requires_grad_(), torch.tensor(VALUES[:, 0])
    assert metrics.cka(scores, pd.DataFrame(np.eye(4)[VALUES[:, 0]])) == pytest.approx(1)
    assert metrics.concept_auc(scores, labels, torch.arange(4)) == 1
    assert metrics.variation_of_information(labels, pd.Series(WORDS[:, 0])) == 0
    assert metrics.estimate([scores[0].sum(), scores[:3].sum()]).mean == 2


def test_in_a_game_of_one_symbol_zero_is_a_word():
    labels = np.arange(24) % 4
    for messages in (labels, labels.tolist(), torch.eye(4)[labels], (4 * torch.eye(4)[labels]).softmax(1)):
        assert metrics.message_length(messages) == 1
        assert metrics.topsim(messages, labels) == pytest.approx(1)
        assert metrics.vocabulary_area(messages, labels, 4) == 1 / 4


@pytest.mark.parametrize("metric", [metrics.topsim, metrics.posdis, metrics.bosdis])
def test_a_zero_that_is_plainly_a_word_is_not_taken_for_the_end(metric):
    messages = GRID + np.array([0, 5])
    with pytest.raises(InputError, match="eos=None"):
        metric(messages, GRID)
    assert metric(messages, GRID, eos=None) == pytest.approx(1)
    assert metric(np.pad(messages, ((0, 0), (0, 1))), GRID) == metric(messages, GRID, eos=0) < 0.95


@given(st.lists(st.integers(2, 5), min_size=2, max_size=4), st.integers(0, 99))
def test_one_hot_groups_of_any_sizes_are_decoded(sizes, seed):
    rng = np.random.default_rng(seed)
    values, messages = rng.integers(sizes, size=(60, len(sizes))), rng.integers(1, 4, size=(60, 3))
    groups = [np.eye(size)[column] for size, column in zip(sizes, values.T, strict=True)]
    for table in (np.hstack(groups), np.hstack([values[:, :1] + 2, *groups[1:]])):
        assert metrics.posdis(messages, table) == pytest.approx(metrics.posdis(messages, values))


def test_one_hot_groups_that_are_unclear_are_refused():
    interleaved = np.eye(5)[GRID].transpose(0, 2, 1).reshape(25, 10)
    with pytest.raises(InputError, match="one column for each attribute"):
        metrics.posdis(PERFECT, interleaved)
    assert metrics.posdis(PERFECT, interleaved, one_hot=False) == pytest.approx(0)


def test_yes_or_no_attributes_are_not_taken_for_one_hot():
    bits = np.array(list(itertools.product(range(2), repeat=4)))
    for table in (bits, bits.astype(bool), bits.astype(np.float32)):
        assert metrics.posdis(bits + 1, table) == pytest.approx(1)
        assert metrics.topsim(bits + 1 + 2 * np.arange(4), table) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: metrics.message_length(RNG.normal(size=(5, 3, 4))), "argmax"),
        (lambda: metrics.message_length(RNG.normal(size=(5, 3))), "whole numbers"),
        (lambda: metrics.message_length(object()), "not object"),
        (lambda: metrics.message_length("1 2 3"), "not str"),
        (lambda: metrics.message_length(["[1, 2]", "[3]"]), "apart by spaces"),
        (lambda: metrics.message_length(["12", "3"]), "apart by spaces"),
        (lambda: metrics.message_length([[1, np.nan, 2]]), "missing symbol"),
        (lambda: metrics.message_length([[1, 2], None]), "equally long"),
        (lambda: metrics.message_length([[1, -1], [1, 2]]), "eos=-1"),
        (lambda: metrics.topsim(PERFECT, GRID[1:]), "25 messages"),
        (lambda: metrics.topsim(PERFECT, RNG.random((25, 3, 4))), "flatten"),
        (lambda: metrics.topsim(PERFECT, GRID, max_items=-1), "max_items"),
        (lambda: metrics.topsim(PERFECT, GRID, message_distance="normalized_edit"), "normalised_edit"),
        (lambda: metrics.topsim(CLEAN, WORDS, meaning_distance="cosine"), "not text"),
        (lambda: metrics.mutual_information([[1], [2]], [1, np.nan]), "missing"),
        (lambda: metrics.mutual_information(PERFECT, RNG.random(25)), "bins"),
        (lambda: metrics.variation_of_information([1, 2], ["a", None]), "missing"),
        (lambda: metrics.concept_auc(np.eye(3), [0, 1], range(3)), "N labels"),
        (lambda: metrics.estimate(np.eye(3)), "each seed"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(call, remedy):
    with pytest.raises(InputError, match=remedy):
        call()


def test_the_metrics_import_no_heavy_library():
    heavy = {"torch", "pandas", "sklearn", "scipy"}
    code = f"import sys, refpop.metrics; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
