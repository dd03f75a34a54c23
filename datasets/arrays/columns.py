"""Labels, splits and attributes, from the arrays that hold them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.arrays.contents import Array
from refpop.datasets.arrays.roles import is_one_hot
from refpop.datasets.errors import AmbiguousLayoutError
from refpop.datasets.splits import splits_named

Texts = NDArray[np.str_]
MOST_VALUES = 1000  # of one factor


def as_text(array: Array) -> Texts:
    """What is missing is blank."""
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind != "f":
        return array.astype(str)
    known = np.isfinite(array)
    whole = (array[known] % 1 == 0).all()
    return np.where(known, (np.where(known, array, 0).astype(np.int64) if whole else array).astype(str), "")


def as_column(array: Array, role: str, name: str, path: Path) -> Texts:
    if array.size != len(array):
        raise AmbiguousLayoutError(
            f"'{name}' in '{path}' has the shape {array.shape}, where {role} take one entry for each item",
            "data.arrays",
            f"{{attributes: {name}}} or {{{role}: none}}",
        )
    return as_text(array.ravel())


def as_labels(array: Array, name: str, path: Path) -> Texts:
    if is_one_hot(array):
        return as_text(array.argmax(1))
    labels = as_column(array, "labels", name, path)
    if (
        array.dtype.kind == "f"
        and (array[np.isfinite(array)] % 1).any()
        and 2 * len(set(labels)) > len(labels)
    ):
        doubt = f"'{name}' in '{path}' holds measurements, not classes"
        raise AmbiguousLayoutError(
            doubt, "data.arrays.labels", "another array's name, or 'none' to go without"
        )
    labels = np.where(labels == "nan", "", labels)
    if (labels == "").all():
        raise InputError(f"data: '{name}' in '{path}' holds no label; set data.arrays.labels to none")
    return labels


def as_splits(array: Array, name: str, path: Path) -> Texts:
    values, rows = np.unique(as_column(array, "split", name, path), return_inverse=True)
    named = {"": "", **splits_named(values.tolist())}
    for value in values:
        if value not in named:
            raise InputError(
                f"data: '{path}' has the split '{value}'; "
                "use train, val or test, or set data.arrays.split to none"
            )
    if not {"", "train"}.intersection(named[value] for value in values):
        raise InputError(f"data: '{path}' has the split '{values[0]}' and no train; mark rows to train on")
    return np.array([named[value] for value in values])[rows]


def as_attributes(
    array: Array, names: Array | None, title: str, path: Path
) -> tuple[list[str], NDArray[np.float32]]:
    """Names like `factor: value`, and values in 0..1. Factors in numbers or text become one-hot."""
    table = array.reshape(len(array), -1)
    titles = [] if names is None else as_text(names.ravel()).tolist()
    if titles and len(titles) != table.shape[1]:
        raise InputError(f"data: '{path}' has {len(titles)} attribute_names for {table.shape[1]} attributes")
    if table.dtype.kind in "biuf" and not ((table < 0) | (table > 1)).any():
        values = table.astype(np.float32)
        return titles if any(":" in each for each in titles) else _grouped(values, titles), values
    found, blocks = [], []
    for number, column in enumerate(table.T):
        text = as_text(column)
        known = text != ""
        _, firsts = np.unique(column[known], return_index=True)
        if len(kinds := text[known][firsts]) > min(MOST_VALUES, len(text) / 2):
            raise InputError(
                f"data: column {number} of '{title}' in '{path}' has {len(kinds):,} values; "
                "scale them to 0..1, sort them into a few kinds, or set data.arrays.attributes to none"
            )
        factor = titles[number].replace(":", " ") if titles else f"factor {number + 1}"
        found += [f"{factor}: {kind}" for kind in kinds]
        blocks.append(np.where(known[:, None], text[:, None] == kinds, np.float32("nan")))
    return found, np.concatenate(blocks, 1, dtype=np.float32)


def _grouped(values: NDArray[np.float32], titles: list[str]) -> list[str]:
    """Neighbouring columns of which every item has exactly one are the values of one factor."""
    names: list[str] = []
    width, factor = values.shape[1], 0
    flags = [np.isin(column, (0, 1)).all() for column in values.T]
    while (start := len(names)) < width:
        end, marks = start, np.zeros(len(values))
        while end < width and flags[end] and (marks + values[:, end]).max() <= 1:
            end, marks = end + 1, marks + values[:, end]
        if end > start + 1 and marks.all():
            factor += 1
            names += [f"factor {factor}: {titles[i] if titles else i - start}" for i in range(start, end)]
        else:
            names.append(titles[start] if titles else f"attribute {start + 1}")
    return names
