"""Meanings as the metrics read them: vectors, or discrete attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.metrics.arrays import Codes, as_array, as_codes, is_number, is_one_hot, is_whole

# A wider table of whole numbers may as well be pixels or counts.
MOST_ATTRIBUTES = 32
# A column of fractions with no more values than this may be an attribute's levels.
MOST_LEVELS = 40
# Two yes-or-no columns exclude each other if chance would have put this many items in both, and none is.
TELLING_OVERLAP = 5


def as_meanings(values: Any, count: int | None = None, name: str = "meanings") -> NDArray[Any]:
    """[N, D], from that shape, from one value for each item, or from one-hot attributes [N, A, V]."""
    array = as_array(values, name)
    if array.ndim not in (1, 2) and not (array.ndim == 3 and is_one_hot(array)):
        raise InputError(f"{name} needs one row for each message, not shape {array.shape}; flatten each item")
    if count not in (None, len(array)):
        raise InputError(f"{name} needs one row for each of {count} messages, not shape {array.shape}")
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def fitting_distance(table: NDArray[Any]) -> str:
    """Hamming for attributes and cosine for vectors. A table that could be either is refused."""
    if table.dtype.kind not in "biuf":
        if _is_discrete(table):
            return "hamming"
        doubt = "mix text with fractions"
    elif is_whole(table[:1]) and is_whole(table):
        if ((table == 0) | (table == 1) | np.isnan(table)).all():
            # With as many ones in every row the two rank pairs alike, and cosine is quicker.
            return "cosine" if len(set(table.sum(1).tolist())) == 1 else "hamming"
        if table.shape[1] <= MOST_ATTRIBUTES:
            return "hamming"
        doubt = f"are {table.shape[1]} columns of whole numbers"
    elif table.shape[1] == 1:
        doubt = "are one number each"
    elif is_grid(table):
        doubt = "are fractions that take few values"
    else:
        return "cosine"
    raise InputError(
        f"the meanings {doubt}, so their distance is unclear; pass meaning_distance='hamming' for "
        "attributes, or 'cosine' or 'euclidean' for vectors"
    )


def as_attributes(table: NDArray[Any], one_hot: bool) -> list[Codes]:
    """The codes of each attribute that varies. With `one_hot`, a one-hot group is one attribute."""
    if not _is_discrete(table):
        raise InputError("disentanglement needs discrete attributes; put continuous ones into bins")
    columns = _decoded(table) if one_hot else list(table.T)
    return [codes for codes in map(as_codes, columns) if codes.max() > 0]


def _decoded(table: NDArray[Any]) -> list[NDArray[Any]]:
    """The columns, with each run of them that holds one 1 in every row made into one."""
    ones = table == 1
    binary = (ones | (table == 0) | (table != table)).all(0)
    columns, alone, start = [], [], 0
    while start < table.shape[1]:
        stop, taken = start, np.zeros(len(table), bool)
        while stop < table.shape[1] and binary[stop] and not (taken & ones[:, stop]).any():
            stop, taken = stop + 1, taken | ones[:, stop]
        if taken.all():
            columns.append(ones[:, start:stop].argmax(1))
            start = stop
        else:
            columns.append(table[:, start])
            alone += [start] if binary[start] and ones[:, start].any() else []
            start += 1
    if _exclude_each_other(ones[:, alone].astype(np.float64)):
        raise InputError(
            "the meanings look one-hot, but their groups are unclear; give one column for each attribute, "
            "or pass one_hot=False if each column is an attribute of its own"
        )
    return columns


def _exclude_each_other(ones: NDArray[np.float64]) -> bool:
    if ones.shape[1] < 2:
        return False
    expected = np.outer(ones.sum(0), ones.mean(0))
    return not np.ptp(ones.sum(1)) or bool((expected[ones.T @ ones == 0] >= TELLING_OVERLAP).any())


def _is_discrete(table: NDArray[Any]) -> bool:
    if table.dtype == object:
        table = np.array([cell for cell in table.flat if is_number(cell)], np.float64)
    return is_whole(table)


def is_grid(table: NDArray[Any]) -> bool:
    """Whether the distinct rows combine a few levels of each column, as dSprites' latent values do."""
    if not 0 < table.shape[1] <= MOST_ATTRIBUTES:
        return False
    levels = max(int(as_codes(column).max()) + 1 for column in table.T)
    return 2 < levels <= MOST_LEVELS and 2 * levels <= len(np.unique(np.nan_to_num(table), axis=0))
