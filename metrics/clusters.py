"""How far apart two ways of grouping the same items are."""

import numpy as np
from numpy.typing import ArrayLike

from refpop.metrics.undefined import UndefinedMetric


def variation_of_information(first: ArrayLike, second: ArrayLike) -> float:
    """H(first) + H(second) - 2 I(first, second), in bits. It is 0 when only the groups' names differ."""
    if np.ndim(first) != 1 or np.shape(first) != np.shape(second):
        raise ValueError(
            f"need one label for each item, twice; got shapes {np.shape(first)} and {np.shape(second)}"
        )
    if not np.size(first):
        raise UndefinedMetric("variation of information needs at least one item")
    (_, a, a_sizes), (_, b, b_sizes) = (
        np.unique(np.asarray(labels), return_inverse=True, return_counts=True) for labels in (first, second)
    )
    _, both, both_sizes = np.unique(a * len(b_sizes) + b, return_inverse=True, return_counts=True)
    return float(np.log2(a_sizes[a] / both_sizes[both] * b_sizes[b] / both_sizes[both]).mean())
