"""How much of a label a simple reader recovers from messages that it has not been taught."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.metrics.arrays import Codes, as_codes, as_labels, sample
from refpop.metrics.information import entropy
from refpop.metrics.messages import End, Messages, as_lists, as_table
from refpop.metrics.undefined import UndefinedMetric

Floats = NDArray[np.float64]
RIDGE = 1.0
SHARPNESSES = np.geomspace(0.5, 128, 17)


def class_information(
    messages: Messages, labels: ArrayLike, eos: End = "auto", *, max_items: int = 2000, seed: int = 0
) -> float:
    """The bits of the label that a `Reader` recovers: from 0 to the labels' entropy.

    Unlike `mutual_information`, it gives nothing for messages that are merely all different.
    """
    lists = as_lists(messages, eos)
    chosen = sample(len(lists), max_items, seed)
    return Reader(as_table([lists[item] for item in chosen])).bits(as_labels(labels, len(lists))[chosen])


class Reader:
    """Guesses each item's class from all the other items, in the better of two ways.

    One is kernel ridge regression, in which messages are alike by the symbols that they share in place, by
    those that they share anywhere, and by being the same. The other is a vote among the positions, which
    does better when most of them tell nothing.
    """

    def __init__(self, symbols: Codes) -> None:
        self._positions = [as_codes(column) for column in symbols.T]
        # Leaving out one item at a time has a closed form (Rasmussen and Williams 2006, equation 5.12).
        inverse = np.linalg.inv(_likeness(symbols) + RIDGE * np.eye(len(symbols)))
        self._weights = np.eye(len(symbols)) - inverse / inverse.diagonal()[:, None]

    def bits(self, labels: Codes) -> float:
        """The labels' entropy less the cross-entropy of the guesses."""
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(sizes) < 2 or sizes.max() < 2:
            raise UndefinedMetric("class information needs two or more classes, and two items of one class")
        shares = sizes / len(labels)
        targets = (labels[:, None] == np.arange(len(sizes))) - shares
        gains = (_gain(scores, labels, shares) for scores in (self._weights @ targets, self._vote(targets)))
        return float(np.clip(max(gains), 0, entropy(labels)))

    def _vote(self, targets: Floats) -> Floats:
        """Each position gives the mean target of the others with its symbol, weighted by how it does."""
        votes, total = np.zeros_like(targets), 0.0
        for symbols in self._positions:
            alike = (symbols == np.arange(symbols.max() + 1)[:, None]).astype(np.float64)
            scores = ((alike @ targets)[symbols] - targets) / alike.sum(1, keepdims=True)[symbols]
            weight = max(0.0, float(np.vdot(scores, targets)))
            votes, total = votes + weight * scores, total + weight
        return votes / (total or 1)


def _gain(scores: Floats, labels: Codes, shares: Floats) -> float:
    """The bits saved by guessing in proportion to shares * exp(sharpness * scores), at its best."""
    below = scores - scores.max(1, keepdims=True)
    own = below[np.arange(len(labels)), labels].mean()
    gains = (sharp * own - np.log(np.exp(sharp * below) @ shares).mean() for sharp in SHARPNESSES)
    return float(max(gains) / np.log(2))


def _likeness(symbols: Codes) -> Floats:
    count, length = symbols.shape
    in_place = np.zeros((count, count), np.uint16)
    for column in symbols.T:
        in_place += column[:, None] == column
    bags = np.zeros((count, symbols.max(initial=0) + 1), np.float32)
    np.add.at(bags, (np.arange(count)[:, None], symbols), 1)
    bags /= np.maximum(np.linalg.norm(bags, axis=1, keepdims=True), 1)
    return np.asarray(in_place / max(length, 1) + bags @ bags.T + (in_place == length))
