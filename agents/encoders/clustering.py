"""Classes for images that have none."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import ImageSet, Indices

MOST_CLUSTERS, IMAGES_PER_CLUSTER = 10, 10


def cluster_count(images: ImageSet, wanted: int | None) -> int:
    trained_on = len(images.splits["train"])
    return min(trained_on, wanted or int(np.clip(trained_on // IMAGES_PER_CLUSTER, 2, MOST_CLUSTERS)))


def find_clusters(images: ImageSet, features: NDArray[np.float32], count: int, seed: int) -> Indices:
    """Each image's nearest centre, by k-means on the directions of the training images' features."""
    from sklearn.cluster import KMeans  # slow to import, and most runs have labels

    train = images.splits["train"]
    centred = features - features[train].mean(0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    means = KMeans(count, n_init=5, random_state=derive_seed(seed, "clusters") % 2**32)
    return np.asarray(means.fit(directions[train]).predict(directions), np.int64)


def with_clusters(images: ImageSet, clusters: Indices) -> ImageSet:
    names = [f"cluster {number + 1}" for number in range(clusters.max() + 1)]
    return replace(images, labels=clusters, class_names=names)
