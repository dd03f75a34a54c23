"""How well concept scores pick out their concepts."""

import numpy as np
from numpy.typing import ArrayLike

from refpop.common.errors import InputError
from refpop.metrics.arrays import as_array, as_numbers


def concept_auc(scores: ArrayLike, labels: ArrayLike, concept_labels: ArrayLike) -> float | None:
    """Mean area under the ROC curve of each column of `scores` [N, K] for its own label against the rest.

    Column j stands for the label `concept_labels[j]`. Ties count as half. Columns with no positive or no
    negative image are left out, and the result is None if that leaves none or a score is NaN.
    """
    table = as_numbers(scores, "scores")
    classes, owners = as_array(labels, "labels"), as_array(concept_labels, "concept_labels")
    if table.ndim != 2 or (classes.shape, owners.shape) != (table.shape[:1], table.shape[1:]):
        raise InputError(
            "need scores [N, K], N labels and K concept labels; "
            f"got shapes {table.shape}, {classes.shape} and {owners.shape}"
        )
    if np.isnan(table).any():
        return None
    # scikit-learn's roc_auc_score gives the same, but would add its slow import to every run with concepts.
    areas = []
    for column, label in zip(table.T, owners, strict=True):
        positive = classes == label
        negatives = np.sort(column[~positive])
        if positive.any() and negatives.size:
            below = np.searchsorted(negatives, column[positive], side="left")
            not_above = np.searchsorted(negatives, column[positive], side="right")
            areas.append((below + not_above).mean() / (2 * negatives.size))
    return float(np.mean(areas)) if areas else None
