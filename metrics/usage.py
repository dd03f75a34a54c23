"""Which messages and symbols a language uses."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from refpop.metrics.messages import Messages, as_lists, as_texts, one_row_each


def message_length(messages: Messages, eos: int | None = 0) -> float:
    """The mean number of symbols before the end."""
    return float(np.mean([len(symbols) for symbols in as_lists(messages, eos)]))


def distinct_messages(messages: Messages, eos: int | None = 0) -> int:
    return len(set(as_texts(messages, eos)))


def language_similarity(messages: Messages, others: Messages, eos: int | None = 0) -> float:
    """Of two senders' messages for the same items: 1 less the mean edit distance over the longer length."""
    first, second = as_lists(messages, eos), as_lists(others, eos)
    if len(first) != len(second):
        raise ValueError(f"both senders must describe the same items; got {len(first)} and {len(second)}")
    texts = as_texts(first + second, None)
    halves = texts[: len(first)], texts[len(first) :]
    return float(cpdist(*halves, scorer=Levenshtein.normalized_similarity, dtype=np.float64).mean())


def vocabulary_usage(
    messages: Messages, labels: ArrayLike, vocab_size: int, eos: int | None = 0
) -> NDArray[np.int64]:
    """[steps, classes, vocab_size]: how often each class, in sorted order, gets each symbol at each step."""
    lists = as_lists(messages, eos)
    names, classes = np.unique(one_row_each(labels, len(lists), "labels", dimensions=1), return_inverse=True)
    usage = np.zeros((max(map(len, lists)), len(names), vocab_size), np.int64)
    steps, rows, symbols = _uses(lists, classes, vocab_size)
    np.add.at(usage, (steps, rows, symbols), 1)
    return usage


def vocabulary_area(messages: Messages, labels: ArrayLike, vocab_size: int, eos: int | None = 0) -> float:
    """The share of (class, symbol) cells that are ever used (Garcia, Clouse and Butler 2022)."""
    lists = as_lists(messages, eos)
    names, classes = np.unique(one_row_each(labels, len(lists), "labels", dimensions=1), return_inverse=True)
    _, rows, symbols = _uses(lists, classes, vocab_size)
    words = vocab_size - (eos is not None and 0 <= eos < vocab_size)
    return len(np.unique(rows * vocab_size + symbols)) / (len(names) * words)


def _uses(lists: list[list[int]], classes: NDArray[np.int64], vocab_size: int) -> list[NDArray[np.int64]]:
    """The step, the class and the symbol of every use of a symbol."""
    lengths = np.array([len(symbols) for symbols in lists])
    symbols = np.array([symbol for message in lists for symbol in message], np.int64)
    if ((symbols < 0) | (symbols >= vocab_size)).any():
        raise ValueError(f"symbols must be from 0 to {vocab_size - 1}")
    steps = np.arange(len(symbols)) - np.repeat(lengths.cumsum() - lengths, lengths)
    return [steps, np.repeat(classes, lengths), symbols]
