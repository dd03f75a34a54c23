"""Topographic similarity (Brighton and Kirby 2006): do similar meanings get similar messages?"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.common.errors import InputError
from refpop.metrics.arrays import sample
from refpop.metrics.distances import between_meanings, between_messages
from refpop.metrics.meanings import as_meanings
from refpop.metrics.messages import MAX_LENGTH, End, Lists, Messages, cut, read
from refpop.metrics.undefined import UndefinedMetric

# To tell whether 0 is a word: how many items are compared, and what Top.Sim must gain from what follows it.
PROBED_ITEMS, TELLING_GAIN = 200, 0.02


def topsim(
    messages: Messages,
    meanings: ArrayLike,
    eos: End = "auto",
    *,
    meaning_distance: str = "auto",
    message_distance: str = "edit",
    max_items: int = 5000,
    seed: int = 0,
) -> float:
    """Spearman's correlation, over all pairs, of the meanings' distance with the messages' distance.

    By default, attributes (whole numbers or text) are compared by `hamming` and other vectors by `cosine`;
    there are also `euclidean`, `manhattan` and `jaccard`. Messages are compared by `edit`, `hamming`, or
    `normalised_edit`, which divides by their mean length.

    A message ends before its first `eos`; with None, every symbol counts. The pairs grow with the square
    of the items, so beyond `max_items` a sample drawn by `seed` stands in. Raises `UndefinedMetric` when
    either distance never varies.
    """
    lists, table = paired(messages, meanings, eos, meaning_distance, max_items, seed)
    apart = between_messages(lists, message_distance)
    if apart.dtype != np.uint16:
        return Topography(table, meaning_distance).correlation(apart)
    steps, pairs = between_meanings(table, meaning_distance)
    # With the edit distance in the low bits, one plain sort orders both, several times faster than argsort.
    keys = np.sort(steps << 16 | apart[pairs])
    return _spearman(_ranks(keys >> 16), keys & MAX_LENGTH)


def dissim(
    messages: Messages, concepts: ArrayLike, eos: End = "auto", *, max_items: int = 5000, seed: int = 0
) -> float:
    """Disentangled similarity (Garcia, Clouse and Butler 2022): `topsim` by cosine on concept scores z'."""
    return topsim(messages, concepts, eos, meaning_distance="cosine", max_items=max_items, seed=seed)


class Topography:
    """Meanings' distances, ranked once, for the Top.Sim of many languages about them."""

    def __init__(self, table: NDArray[Any], distance: str) -> None:
        steps, self._pairs = between_meanings(table, distance)
        order = steps.argsort()
        self._ranks = np.empty(len(steps))
        self._ranks[order] = _ranks(steps[order])

    def correlation(self, apart: NDArray[Any]) -> float:
        """With the distances [N, N] that `between_messages` gives."""
        return _spearman(self._ranks, apart[self._pairs])


def paired(
    messages: Messages, meanings: ArrayLike, eos: End, distance: str, most: int, seed: int
) -> tuple[Lists, NDArray[Any]]:
    """A sample of messages, each up to its end, and their meanings."""
    whole, end = read(messages, eos)
    table = as_meanings(meanings, len(whole))
    if eos == "auto" and end == 0 and _zero_is_a_word(whole, table, distance):
        raise InputError(
            "what follows symbol 0 tells of the meanings, so 0 may not end these messages; "
            "pass eos=None if it is a word, or eos=0 if it is the end"
        )
    chosen = sample(len(whole), most, seed)
    return cut([whole[item] for item in chosen], end), table[chosen]


def _zero_is_a_word(whole: Lists, table: NDArray[Any], distance: str) -> bool:
    """Whether whole messages follow the meanings beyond luck, and better than those cut at 0 do."""
    tails = (symbols[symbols.index(0) :] for symbols in whole if 0 in symbols)
    if all(symbols[-1:] == [0] for symbols in whole) or not any(map(any, tails)):
        return False
    chosen = sample(len(whole), PROBED_ITEMS, 0)
    lists = [whole[item] for item in chosen]
    # By luck, Top.Sim has a standard deviation of at most 1 / sqrt(items).
    luck, kept = min(2.5 / len(lists) ** 0.5, 0.9), 0.0
    try:
        space = Topography(table[chosen], distance)
        kept = space.correlation(between_messages(lists, "edit"))
        return (
            kept > luck and kept > space.correlation(between_messages(cut(lists, 0), "edit")) + TELLING_GAIN
        )
    except UndefinedMetric:
        return kept > luck


def _spearman(ranks: NDArray[np.float64], small: NDArray[Any]) -> float:
    """For centred ranks, and an array of small non-negative integers."""
    small = small.astype(np.intp, copy=False)
    ties = np.bincount(small, minlength=1)
    others = _centred_ranks(ties)
    spread = np.sqrt((ranks @ ranks) * (ties @ others**2))
    if not spread:
        raise UndefinedMetric("Top.Sim is undefined: all messages, or all meanings, are equally far apart")
    return float(np.clip(ranks @ others[small] / spread, -1, 1))


def _ranks(ascending: NDArray[np.int64]) -> NDArray[np.float64]:
    runs = np.diff(np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]])))
    return np.repeat(_centred_ranks(runs), runs)[: len(ascending)]


def _centred_ranks(ties: NDArray[Any]) -> NDArray[np.float64]:
    """The mean rank of each group of ties, less the mean of all ranks."""
    ends = np.cumsum(ties)
    return np.asarray(ends - (ties + ends[-1]) / 2)
