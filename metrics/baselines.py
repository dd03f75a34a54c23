"""What a metric gives by luck alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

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
    rows, rng = list(messages), np.random.default_rng(seed)
    values = [
        metric([rows[item] for item in rng.permutation(len(rows))], *arguments, **options)
        for _ in range(permutations)
    ]
    return Baseline(float(np.mean(values)), float(np.std(values)))
