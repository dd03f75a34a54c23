"""How far apart every two meanings or messages are, as whole numbers that keep their order and ties."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Hamming, Levenshtein
from rapidfuzz.process import cdist

from refpop.common.errors import InputError, suggest
from refpop.metrics.arrays import UNKNOWN, as_codes, as_numbers
from refpop.metrics.meanings import fitting_distance
from refpop.metrics.messages import Lists, as_texts
from refpop.metrics.undefined import UndefinedMetric

MEANING_DISTANCES = ("auto", "cosine", "euclidean", "hamming", "jaccard", "manhattan")
MESSAGE_DISTANCES = ("edit", "hamming", "normalised_edit")
# Distances are rounded to about this many digits, so that equal ones tie whatever their rounding errors.
STEPS = 2**40
Pairs = NDArray[np.bool_]  # [N, N]: true once for each pair that is compared


def between_messages(lists: Lists, distance: str) -> NDArray[Any]:
    """[N, N]. Counts of symbols come as uint16."""
    if distance not in MESSAGE_DISTANCES:
        raise InputError(f"message_distance: no {distance!r}; {suggest(str(distance), MESSAGE_DISTANCES)}")
    texts = as_texts(lists)
    scorer = Hamming.distance if distance == "hamming" else Levenshtein.distance
    apart: NDArray[Any] = cdist(texts, texts, scorer=scorer, dtype=np.uint16)
    if distance != "normalised_edit":
        return apart
    lengths = np.array([len(text) for text in texts])
    shares = apart / np.maximum(lengths + lengths[:, None], 1)
    return np.asarray(np.searchsorted(np.unique(shares), shares))


def between_meanings(table: NDArray[Any], distance: str) -> tuple[NDArray[np.int64], Pairs]:
    """One number, of at most 42 bits, for each of the pairs."""
    if distance not in MEANING_DISTANCES:
        raise InputError(f"meaning_distance: no {distance!r}; {suggest(str(distance), MEANING_DISTANCES)}")
    if len(table) < 3 or not table.size:
        raise UndefinedMetric("Top.Sim needs three or more meanings")
    distance = fitting_distance(table) if distance == "auto" else distance
    pairs = ~np.tri(len(table), dtype=bool)
    if distance == "hamming":
        apart, pairs = _hamming(table, pairs)
    else:
        vectors = as_numbers(table, f"meanings under the {distance} distance").astype(np.float64)
        if not np.isfinite(vectors).all():
            raise UndefinedMetric(f"Top.Sim by the {distance} distance needs finite meanings")
        apart = _cosine(vectors, pairs) if distance == "cosine" else _from_scipy(vectors, distance)
    return np.rint(apart * STEPS).astype(np.int64), pairs


def _cosine(vectors: NDArray[np.float64], pairs: Pairs) -> NDArray[np.float64]:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(norms) & (norms > 0)).all():
        raise UndefinedMetric("Top.Sim by the cosine distance needs meanings that are not all zero")
    directions = vectors / norms
    return np.asarray(2 - (directions @ directions.T)[pairs])


def _hamming(table: NDArray[Any], pairs: Pairs) -> tuple[NDArray[np.float64], Pairs]:
    """The share that differ of the attributes known of both. A pair with none is left out."""
    codes = np.stack([as_codes(column) for column in table.T]).astype(np.min_scalar_type(-len(table)))
    known = codes != UNKNOWN
    agreeing = np.zeros(pairs.shape, np.min_scalar_type(len(codes)))
    for column in codes:
        agreeing += column[:, None] == np.where(column == UNKNOWN, UNKNOWN - 1, column)
    if known.all():
        return 1 - agreeing[pairs] / len(codes), pairs
    shared = known.T.astype(np.float32) @ known.astype(np.float32)
    pairs = pairs & (shared > 0)
    return 1 - agreeing[pairs] / shared[pairs].astype(np.float64), pairs


def _from_scipy(vectors: NDArray[np.float64], distance: str) -> NDArray[np.float64]:
    from scipy.spatial.distance import pdist  # slow to import, and no run needs it

    if distance == "jaccard" and not np.isin(vectors, (0, 1)).all():
        raise InputError("the jaccard distance needs meanings of zeros and ones")
    apart = pdist(vectors, "cityblock" if distance == "manhattan" else distance)
    return np.asarray(apart / (apart.max() or 1))
