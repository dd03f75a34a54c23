"""Topographic similarity (Brighton and Kirby 2006): do similar meanings get similar messages?"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from refpop.metrics.messages import MAX_LENGTH, Messages, as_texts, one_row_each, sample
from refpop.metrics.undefined import UndefinedMetric

# Cosines are rounded to about this many digits, so that equal ones tie whatever their rounding errors.
COSINE_STEPS = 2**40


def topsim(
    messages: Messages,
    meanings: ArrayLike,
    eos: int | None = 0,
    *,
    max_items: int = 5000,
    seed: int = 0,
) -> float:
    """Spearman's correlation, over all pairs, of meanings' cosine distance with messages' edit distance.

    A message ends before its first `eos`; with None, every symbol counts. The pairs grow with the square
    of the items, so beyond `max_items` a sample drawn by `seed` stands in. Raises `UndefinedMetric` when
    either distance never varies.
    """
    texts = as_texts(messages, eos)
    vectors = one_row_each(meanings, len(texts), "meanings").astype(np.float64)
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    if len(texts) < 3 or not (np.isfinite(norms) & (norms > 0)).all():
        raise UndefinedMetric("Top.Sim needs three or more meanings, each finite and not all zero")
    chosen = sample(len(texts), max_items, seed)
    texts, directions = [texts[item] for item in chosen], (vectors / norms)[chosen]

    pairs = np.tri(len(texts), k=-1, dtype=bool)
    edits = cdist(texts, texts, scorer=Levenshtein.distance, dtype=np.uint16)[pairs]
    steps = np.rint((2 - (directions @ directions.T)[pairs]) * COSINE_STEPS).astype(np.int64)
    # With the edit distance in the low bits, one plain sort orders both, several times faster than argsort.
    keys = np.sort(steps << 16 | edits)
    return _spearman(keys >> 16, keys & MAX_LENGTH)


def dissim(
    messages: Messages, concepts: ArrayLike, eos: int | None = 0, *, max_items: int = 5000, seed: int = 0
) -> float:
    """Disentangled similarity (Garcia, Clouse and Butler 2022): `topsim` on the concept scores z'."""
    return topsim(messages, concepts, eos, max_items=max_items, seed=seed)


def _spearman(ascending: NDArray[np.int64], small: NDArray[np.int64]) -> float:
    """For one sorted array, and one of small non-negative integers."""
    runs = np.diff(np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]])))
    first, second = np.repeat(_centred_ranks(runs), runs), _centred_ranks(np.bincount(small))[small]
    spread = np.sqrt((first @ first) * (second @ second))
    if not spread:
        raise UndefinedMetric("Top.Sim is undefined: all messages, or all meanings, are equally far apart")
    return float(first @ second / spread)


def _centred_ranks(ties: NDArray[Any]) -> NDArray[np.float64]:
    """The mean rank of each group of ties, less the mean of all ranks."""
    ends = np.cumsum(ties)
    return np.asarray(ends - (ties + ends[-1]) / 2)
