"""Which messages and symbols a language uses."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from refpop.common.errors import InputError
from refpop.metrics.arrays import as_labels
from refpop.metrics.messages import End, Lists, Messages, as_lists, as_texts, cut, read


def message_length(messages: Messages, eos: End = "auto") -> float:
    """The mean number of symbols before the end."""
    return float(np.mean([len(symbols) for symbols in as_lists(messages, eos)]))


def distinct_messages(messages: Messages, eos: End = "auto") -> int:
    return len(set(map(tuple, as_lists(messages, eos))))


def language_similarity(messages: Messages, others: Messages, eos: End = "auto") -> float:
    """Of two senders' messages for the same items: 1 less the mean edit distance over the longer length."""
    first, second = as_lists(messages, eos), as_lists(others, eos)
    if len(first) != len(second):
        raise InputError(f"both senders must describe the same items; got {len(first)} and {len(second)}")
    texts = as_texts(first + second)
    halves = texts[: len(first)], texts[len(first) :]
    return float(cpdist(*halves, scorer=Levenshtein.normalized_similarity, dtype=np.float64).mean())


def vocabulary_usage(
    messages: Messages, labels: ArrayLike, vocab_size: int, eos: End = "auto"
) -> NDArray[np.int64]:
    """[steps, classes, vocab_size]: how often each class, in sorted order, gets each symbol at each step."""
    lists = as_lists(messages, eos)
    classes = as_labels(labels, len(lists))
    usage = np.zeros((max(map(len, lists)), classes.max() + 1, vocab_size), np.int64)
    steps, rows, symbols = _uses(lists, classes, vocab_size)
    np.add.at(usage, (steps, rows, symbols), 1)
    return usage


def vocabulary_area(messages: Messages, labels: ArrayLike, vocab_size: int, eos: End = "auto") -> float:
    """The share of (class, symbol) cells that are ever used (Garcia, Clouse and Butler 2022)."""
    whole, end = read(messages, eos)
    lists = cut(whole, end)
    classes = as_labels(labels, len(lists))
    _, rows, symbols = _uses(lists, classes, vocab_size)
    words = vocab_size - (end is not None and 0 <= end < vocab_size)
    return len(np.unique(rows * vocab_size + symbols)) / (int(classes.max() + 1) * words)


def _uses(lists: Lists, classes: NDArray[np.int64], vocab_size: int) -> list[NDArray[np.int64]]:
    """The step, the class and the symbol of every use of a symbol."""
    lengths = np.array([len(symbols) for symbols in lists])
    said = [symbol for message in lists for symbol in message]
    if not all(symbol in range(vocab_size) for symbol in set(said)):
        raise InputError(f"symbols must be numbers from 0 to {vocab_size - 1}")
    symbols = np.array(said, np.int64)
    steps = np.arange(len(symbols)) - np.repeat(lengths.cumsum() - lengths, lengths)
    return [steps, np.repeat(classes, lengths), symbols]
