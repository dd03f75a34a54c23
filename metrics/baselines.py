"""What a metric gives by luck alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.metrics.arrays import items_of, unwrapped
from refpop.metrics.messages import Messages


class Baseline(NamedTuple):
    mean: float
    deviation: float


def permutation_baseline(
    metric: Callable[..., float],
    messages: Messages,
    *arguments: Any,
    permutations: int = 20,
    seed: int = 0,
    **options: Any,
) -> Baseline:
    """`metric(messages, *arguments, **options)` with the messages dealt out to the items at random."""
    rows = unwrapped(messages)
    rows = rows if isinstance(rows, np.ndarray) and rows.ndim else items_of(rows, "messages")
    values = [
        metric(
            rows[order] if isinstance(rows, np.ndarray) else [rows[i] for i in order], *arguments, **options
        )
        for order in shuffles(len(rows), permutations, seed)
    ]
    return Baseline(float(np.mean(values)), float(np.std(values)))


def shuffles(count: int, permutations: int, seed: int = 0) -> list[NDArray[np.int64]]:
    if permutations < 1:
        raise InputError(f"permutations must be 1 or more, not {permutations}")
    rng = np.random.default_rng(seed)
    return [rng.permutation(count) for _ in range(permutations)]
