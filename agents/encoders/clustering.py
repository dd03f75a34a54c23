"""Classes for images that have none."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.common.errors import InputError
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet, Indices

MOST_CLUSTERS, IMAGES_PER_CLUSTER = 10, 10
MOST_ROUNDS = 300


def cluster_count(images: ImageSet, wanted: int | None) -> int:
    trained_on = len(images.splits["train"])
    return min(trained_on, wanted or int(np.clip(trained_on // IMAGES_PER_CLUSTER, 2, MOST_CLUSTERS)))


def find_centres(points: NDArray[np.float32], most: int, seed: int, tries: int) -> NDArray[np.float32]:
    """The centres of k-means. There are fewer than `most` if too few points can be told apart.

    Not scikit-learn's, which is slow to import, and sets the whole process's number of threads as it runs.
    """
    rng, origin = np.random.default_rng(seed), points.mean(0)
    centred = torch.from_numpy(points - origin).double()
    found = [_settled(centred, _spread_out(centred, most, rng)) for _ in range(tries)]
    best = min(found, key=lambda centres: float(torch.cdist(centred, centres).amin(1).square().sum()))
    return np.asarray(best.numpy() + origin, np.float32)


def _spread_out(points: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    """Greedy k-means++: of a few points drawn by their squared distance, the one that helps most."""
    chosen, rounding = [int(rng.integers(len(points)))], 1e-12 * points.square().sum(1).max()
    gaps = torch.cdist(points[chosen], points)[0].square()
    while len(chosen) < most and gaps.max() > rounding:
        drawn = rng.choice(len(points), 2 + int(np.log(most)), p=(gaps / gaps.sum()).numpy())
        after = torch.cdist(points[drawn], points).square().minimum(gaps)
        best = int(after.sum(1).argmin())
        chosen.append(int(drawn[best]))
        gaps = after[best]
    return points[chosen]


def _settled(points: Tensor, centres: Tensor) -> Tensor:
    """Lloyd's rounds. A centre that no point is nearest to is dropped."""
    before = None
    for _ in range(MOST_ROUNDS):
        nearest = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
        if before is not None and nearest.equal(before):
            break
        before, counts = nearest, nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / counts[:, None])[counts > 0]
    return centres


def find_clusters(images: ImageSet, features: NDArray[np.float32], count: int, seed: int) -> Indices:
    """Each image's nearest centre, by k-means on the directions of the training images' features."""
    train = images.splits["train"]
    centred = features - features[train].mean(0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    centres = find_centres(directions[train], count, derive_seed(seed, "clusters") % 2**32, tries=5)
    if len(centres) < min(count, 2):
        raise InputError(
            "data: all training images have the same features, so no classes can be found; "
            "give images that differ, or a pretrained backbone"
        )
    return np.asarray((np.square(centres).sum(1) - 2 * directions @ centres.T).argmin(1), np.int64)


def with_clusters(images: ImageSet, clusters: Indices) -> ImageSet:
    names = [f"cluster {number + 1}" for number in range(clusters.max() + 1)]
    return replace(images, labels=clusters, class_names=names)
