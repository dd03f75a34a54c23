"""What messages tell, in bits, and how that is shared out among positions and symbols."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from refpop.metrics.arrays import UNKNOWN, Codes, as_labels
from refpop.metrics.meanings import as_attributes
from refpop.metrics.messages import End, Messages, as_lists, as_table
from refpop.metrics.topography import paired
from refpop.metrics.undefined import UndefinedMetric

MAX_ITEMS = 50_000


def message_entropy(messages: Messages, eos: End = "auto") -> float:
    """The entropy of whole messages."""
    return entropy(_message_codes(messages, eos))


def mutual_information(messages: Messages, labels: ArrayLike, eos: End = "auto") -> float:
    """Between whole messages and labels. If no message repeats, it is the labels' entropy by construction."""
    said = _message_codes(messages, eos)
    meant = as_labels(labels, len(said))
    return max(0.0, entropy(said) + entropy(meant) - _joint_entropy(said, meant))


def posdis(
    messages: Messages,
    meanings: ArrayLike,
    eos: End = "auto",
    *,
    one_hot: bool = True,
    max_items: int = MAX_ITEMS,
    seed: int = 0,
) -> float:
    """Positional disentanglement (Chaabouni et al. 2020): does each position speak of one attribute?

    `meanings` [N, A] holds discrete attributes, with NaN or None where one is unknown. Each group of one-hot
    columns is one attribute, unless `one_hot` is False. Positions after a message's end count as one blank.
    """
    lists, table = paired(messages, meanings, eos, "hamming", max_items, seed)
    return positional_gap(as_table(lists), as_attributes(table, one_hot))


def bosdis(
    messages: Messages,
    meanings: ArrayLike,
    eos: End = "auto",
    *,
    one_hot: bool = True,
    max_items: int = MAX_ITEMS,
    seed: int = 0,
) -> float:
    """Bag-of-symbols disentanglement: does each symbol's count speak of one attribute? `eos` is no symbol."""
    lists, table = paired(messages, meanings, eos, "hamming", max_items, seed)
    return symbol_gap(as_table(lists), as_attributes(table, one_hot))


def positional_gap(symbols: Codes, attributes: list[Codes]) -> float:
    """`posdis` of what `as_table` and `as_attributes` give."""
    return _information_gap(symbols.T, attributes)


def symbol_gap(symbols: Codes, attributes: list[Codes]) -> float:
    """`bosdis` of what `as_table` and `as_attributes` give."""
    counts = ((symbols == symbol).sum(1) for symbol in range(1, symbols.max(initial=0) + 1))
    return _information_gap(counts, attributes)


def entropy(codes: Codes) -> float:
    counts = np.bincount(codes) if codes.max() < 8 * len(codes) else np.unique(codes, return_counts=True)[1]
    shares = counts[counts > 0] / len(codes)
    return float(shares @ np.log2(1 / shares))


def _information_gap(variables: Iterable[Codes], attributes: list[Codes]) -> float:
    """Over variables that vary, the mean lead of the best-told attribute, as a share of the entropy."""
    if len(attributes) < 2:
        raise UndefinedMetric("disentanglement needs two or more attributes that vary")
    # Each attribute is judged on the items of which it is known.
    known = [codes != UNKNOWN if UNKNOWN in codes else None for codes in attributes]
    values = [codes[codes != UNKNOWN] for codes in attributes]
    own, gaps = [entropy(codes) for codes in values], []
    for variable in variables:
        if overall := entropy(variable):
            shares = []
            for items, codes, bits in zip(known, values, own, strict=True):
                said, spread = (
                    (variable, overall) if items is None else (variable[items], entropy(variable[items]))
                )
                shares.append((spread + bits - _joint_entropy(said, codes)) / spread if spread else 0.0)
            second, first = sorted(shares)[-2:]
            gaps.append(first - second)
    if not gaps:
        raise UndefinedMetric("disentanglement is undefined: nothing in the messages varies")
    return float(np.mean(gaps))


def _message_codes(messages: Messages, eos: End) -> Codes:
    numbers: dict[tuple[int, ...], int] = {}
    return np.array([numbers.setdefault(tuple(said), len(numbers)) for said in as_lists(messages, eos)])


def _joint_entropy(first: Codes, second: Codes) -> float:
    return entropy(first * (second.max() + 1) + second)
