"""How far apart two ways of grouping the same items are."""

import numpy as np
from numpy.typing import ArrayLike

from refpop.metrics.arrays import as_labels
from refpop.metrics.undefined import UndefinedMetric


def variation_of_information(first: ArrayLike, second: ArrayLike) -> float:
    """H(first) + H(second) - 2 I(first, second), in bits. It is 0 when only the groups' names differ."""
    a = as_labels(first, name="first")
    b = as_labels(second, len(a), "second")
    if not len(a):
        raise UndefinedMetric("variation of information needs at least one item")
    a_sizes, b_sizes = np.bincount(a), np.bincount(b)
    _, both, both_sizes = np.unique(a * len(b_sizes) + b, return_inverse=True, return_counts=True)
    return float(np.log2(a_sizes[a] / both_sizes[both] * b_sizes[b] / both_sizes[both]).mean())
