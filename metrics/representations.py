"""How alike encoders see the same items."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.common.errors import InputError
from refpop.metrics.arrays import as_numbers, sample
from refpop.metrics.undefined import UndefinedMetric

MAX_ITEMS = 3000


def cka(first: ArrayLike, second: ArrayLike, *, max_items: int = MAX_ITEMS, seed: int = 0) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019) of [N, D] and [N, E].

    It is 1 for features that differ only by a rotation and a common scale.
    """
    if np.isnan(value := pairwise_cka([first, second], max_items=max_items, seed=seed)[0, 1]):
        raise UndefinedMetric("CKA is undefined: a set of features never varies, or is not finite")
    return float(value)


def pairwise_cka(
    feature_sets: Iterable[ArrayLike], *, max_items: int = MAX_ITEMS, seed: int = 0
) -> NDArray[np.float64]:
    """`cka` for every two of several sets, or NaN where it is undefined."""
    sets = [as_numbers(features, "features") for features in feature_sets]
    if not sets or any(each.ndim != 2 or len(each) != len(sets[0]) for each in sets):
        raise InputError(f"need one row for each item in each set; got shapes {[x.shape for x in sets]}")
    chosen = sample(len(sets[0]), max_items, seed)
    centred = (_centre(features[chosen]) for features in sets)
    # The same products, by way of features or of items, whichever are fewer.
    if sum(features.shape[1] for features in sets) < len(chosen):
        narrow = list(centred)
        products = np.array([[np.square(x.T @ y).sum() for y in narrow] for x in narrow])
    else:
        kernels = np.stack([(x @ x.T).ravel() for x in centred])
        products = kernels @ kernels.T
    norms = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), np.nan))
    return np.asarray(products / np.outer(norms, norms))


def _centre(features: NDArray[Any]) -> NDArray[np.float64]:
    # Taking the first row off first leaves a constant feature at exactly zero.
    shifted = features.astype(np.float64) - features[:1]
    return np.asarray(shifted - shifted.mean(0))
