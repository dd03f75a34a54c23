"""How well concept scores pick out their concepts."""

import numpy as np
from numpy.typing import ArrayLike


def concept_auc(scores: ArrayLike, labels: ArrayLike, concept_labels: ArrayLike) -> float | None:
    """Mean area under the ROC curve of each column of `scores` [N, K] for its own label against the rest.

    Column j stands for the label `concept_labels[j]`. Ties count as half. Columns with no positive or no
    negative image are left out, and the result is None if that leaves none.
    """
    areas = []
    for column, label in zip(np.asarray(scores).T, np.asarray(concept_labels), strict=True):
        positive = np.asarray(labels) == label
        negatives = np.sort(column[~positive])
        if positive.any() and negatives.size:
            below = np.searchsorted(negatives, column[positive], side="left")
            not_above = np.searchsorted(negatives, column[positive], side="right")
            areas.append((below + not_above).mean() / (2 * negatives.size))
    return float(np.mean(areas)) if areas else None
