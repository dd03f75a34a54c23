"""Classes for images that have none."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet, Indices

MOST_CLUSTERS, IMAGES_PER_CLUSTER = 10, 10


def cluster_count(images: ImageSet, wanted: int | None) -> int:
    trained_on = len(images.splits["train"])
    return min(trained_on, wanted or int(np.clip(trained_on // IMAGES_PER_CLUSTER, 2, MOST_CLUSTERS)))


def find_centres(points: NDArray[np.float32], most: int, seed: int, tries: int) -> NDArray[np.float32]:
    """The centres of k-means. There are fewer than `most` if too few points can be told apart."""
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        means = KMeans(most, n_init=tries, random_state=seed).fit(points)
    centres: NDArray[np.float32] = means.cluster_centers_[np.unique(means.labels_)]
    return centres


def find_clusters(images: ImageSet, features: NDArray[np.float32], count: int, seed: int) -> Indices:
    """Each image's nearest centre, by k-means on the directions of the training images' features."""
    from sklearn.metrics import pairwise_distances_argmin

    train = images.splits["train"]
    centred = features - features[train].mean(0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    centres = find_centres(directions[train], count, derive_seed(seed, "clusters") % 2**32, tries=5)
    if len(centres) < min(count, 2):
        raise InputError(
            "data: all training images have the same features, so no classes can be found; "
            "give images that differ, or a pretrained backbone"
        )
    return np.asarray(pairwise_distances_argmin(directions, centres), np.int64)


def with_clusters(images: ImageSet, clusters: Indices) -> ImageSet:
    names = [f"cluster {number + 1}" for number in range(clusters.max() + 1)]
    return replace(images, labels=clusters, class_names=names)
