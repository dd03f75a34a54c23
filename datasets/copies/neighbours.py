"""Each sketch's nearest few, by a forest of random splits, so that time grows as n log n whatever they show.

The sums are of small whole numbers, which floats hold exactly, so every machine finds the same.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Allowed = Callable[[Indices, Indices], NDArray[np.bool_]]  # broadcasts over (image, its neighbour)

TREES, LEAF, DIRECTIONS, CHUNK = 6, 256, 64, 4096


def nearest(sketches: NDArray[np.uint8], count: int, within: float, allowed: Allowed) -> list[list[int]]:
    """Nearest first. `within` is a root mean square of levels."""
    rng = np.random.default_rng(0)
    total, length = sketches.shape
    directions = rng.choice([-1, 1], (length, DIRECTIONS)).astype(np.float32)
    points = np.concatenate([sketches[at : at + CHUNK] @ directions for at in range(0, total, CHUNK)])
    # A neighbour is held as squared distance * total + index: equal if found twice, and never tied otherwise.
    too_far = int(within**2 * length) * total
    best = np.full((total, count), too_far)
    for _ in range(TREES if total > LEAF else 1):
        for leaf in _leaves(points, np.arange(total), rng):
            centred = sketches[leaf].astype(np.float32) - 128
            products = (centred @ centred.T).astype(np.int64)
            found = (products.diagonal()[:, None] + products.diagonal() - 2 * products) * total + leaf
            known = (best[leaf][:, :, None] == found[:, None]).any(1)
            found[known | ~allowed(leaf[:, None], leaf[None])] = too_far
            best[leaf] = np.partition(np.hstack([best[leaf], found]), count - 1)[:, :count]
    return [[each % total for each in row if each < too_far] for row in np.sort(best).tolist()]


def _leaves(points: NDArray[np.float32], members: Indices, rng: np.random.Generator) -> Iterator[Indices]:
    if len(members) <= LEAF:
        yield members
        return
    first, second = points[rng.choice(members, 2, replace=False)].astype(np.float64)
    ordered = members[np.argsort(points[members] @ (first - second), kind="stable")]
    # Not always in the middle, or every tree would part the same pairs where sketches lie along a line.
    for part in np.split(ordered, [int(len(members) * rng.uniform(0.35, 0.65))]):
        yield from _leaves(points, part, rng)
