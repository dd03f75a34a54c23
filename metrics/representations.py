"""How alike encoders see the same items."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.metrics.messages import sample
from refpop.metrics.undefined import UndefinedMetric


def cka(first: ArrayLike, second: ArrayLike, *, max_items: int = 3000, seed: int = 0) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019) of [N, D] and [N, E].

    It is 1 for features that differ only by a rotation and a common scale.
    """
    x, y = np.asarray(first), np.asarray(second)
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y):
        raise ValueError(f"need one row for each item, twice; got shapes {x.shape} and {y.shape}")
    chosen = sample(len(x), max_items, seed)
    if np.isnan(value := pairwise_cka([x[chosen], y[chosen]])[0, 1]):
        raise UndefinedMetric("CKA is undefined: a set of features never varies, or is not finite")
    return float(value)


def pairwise_cka(feature_sets: Iterable[ArrayLike]) -> NDArray[np.float64]:
    """`cka` for every two of several sets, or NaN where it is undefined. Each takes memory of N squared."""
    kernels = []
    for features in feature_sets:
        centred = np.asarray(features, np.float64) - np.asarray(features, np.float64)[:1]
        centred -= centred.mean(0)
        kernel = (centred @ centred.T).ravel()
        kernels.append(kernel / (np.linalg.norm(kernel) or np.nan))
    stacked = np.stack(kernels)
    return np.asarray(stacked @ stacked.T)
