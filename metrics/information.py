"""What messages tell, in bits, and how that is shared out among positions and symbols."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.metrics.messages import Messages, as_lists, as_texts, one_row_each, sample
from refpop.metrics.undefined import UndefinedMetric

Codes = NDArray[np.int64]  # values renumbered from 0


def message_entropy(messages: Messages, eos: int | None = 0) -> float:
    """The entropy of whole messages."""
    return _entropy(_message_codes(messages, eos))


def mutual_information(messages: Messages, labels: ArrayLike, eos: int | None = 0) -> float:
    """Between whole messages and labels. If no message repeats, it is the labels' entropy by construction."""
    said = _message_codes(messages, eos)
    meant = _codes(one_row_each(labels, len(said), "labels", dimensions=1))
    return max(0.0, _entropy(said) + _entropy(meant) - _joint_entropy(said, meant))


def posdis(
    messages: Messages, meanings: ArrayLike, eos: int | None = 0, *, max_items: int = 50_000, seed: int = 0
) -> float:
    """Positional disentanglement (Chaabouni et al. 2020): does each position speak of one attribute?

    `meanings` [N, A] holds discrete attributes. Positions after a message's end count as one blank symbol.
    """
    symbols, attributes = _tables(messages, meanings, eos, max_items, seed)
    return _information_gap(symbols.T, attributes)


def bosdis(
    messages: Messages, meanings: ArrayLike, eos: int | None = 0, *, max_items: int = 50_000, seed: int = 0
) -> float:
    """Bag-of-symbols disentanglement: does each symbol's count speak of one attribute? `eos` is no symbol."""
    symbols, attributes = _tables(messages, meanings, eos, max_items, seed)
    counts = ((symbols == symbol).sum(1) for symbol in range(1, symbols.max(initial=0) + 1))
    return _information_gap(counts, attributes)


def _tables(
    messages: Messages, meanings: ArrayLike, eos: int | None, most: int, seed: int
) -> tuple[Codes, list[Codes]]:
    """[N, L] symbols numbered from 1, with 0 after the end, and each attribute's codes."""
    lists = as_lists(messages, eos)
    chosen = sample(len(lists), most, seed)
    attributes = one_row_each(meanings, len(lists), "meanings")[chosen]
    if attributes.shape[1] < 2:
        raise UndefinedMetric("disentanglement needs two or more attributes")
    if attributes.dtype.kind == "f" and (attributes != attributes.round()).any():
        raise ValueError("disentanglement needs discrete attributes; put continuous ones into bins")
    lengths = np.array([len(lists[item]) for item in chosen])
    symbols = np.zeros((len(chosen), lengths.max()), np.int64)
    symbols[np.arange(lengths.max()) < lengths[:, None]] = 1 + _codes([s for i in chosen for s in lists[i]])
    return symbols, [_codes(column) for column in attributes.T]


def _information_gap(variables: Iterable[Codes], attributes: list[Codes]) -> float:
    """Over variables that vary, the mean lead of the best-told attribute, as a share of the entropy."""
    own = np.array([_entropy(attribute) for attribute in attributes])
    gaps = []
    for variable in variables:
        if entropy := _entropy(variable):
            told = entropy + own - [_joint_entropy(variable, attribute) for attribute in attributes]
            second, first = np.sort(told)[-2:]
            gaps.append((first - second) / entropy)
    if not gaps:
        raise UndefinedMetric("disentanglement is undefined: nothing in the messages varies")
    return float(np.mean(gaps))


def _message_codes(messages: Messages, eos: int | None) -> Codes:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(text, len(numbers)) for text in as_texts(messages, eos)])


def _codes(values: Any) -> Codes:
    return np.unique(values, return_inverse=True)[1]


def _joint_entropy(first: Codes, second: Codes) -> float:
    return _entropy(first * (second.max() + 1) + second)


def _entropy(codes: Codes) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(shares @ np.log2(1 / shares))
