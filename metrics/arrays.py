"""Lists, tensors and pandas objects as numpy arrays, with neither torch nor pandas imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError

Codes = NDArray[np.int64]  # values renumbered from 0
UNKNOWN = -1  # the code of NaN or None


def unwrapped(values: Any) -> Any:
    """A tensor or a pandas object as an array, and anything else as it is."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # numpy has no bfloat16.
        return (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()
    if hasattr(values, "isna"):
        array = values.to_numpy()
        return np.where(np.asarray(values.isna()), None, array) if array.dtype == object else array
    return np.asarray(values) if hasattr(values, "__array__") else values


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Numbers, with NaN for None, if all are numbers; or else objects."""
    values = unwrapped(values)
    if isinstance(values, np.ndarray) and values.ndim and values.dtype != object:
        return values
    rows = [unwrapped(row) for row in items_of(values, name)]
    try:
        array = np.array(rows)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{name} must be a table of numbers or text, with equally long rows") from None
    if array.dtype.kind in "biuf":
        return array
    array = np.array(rows, object)
    if all(cell is None or is_number(cell) for cell in array.flat):
        return array.astype(np.float64)
    if not all(cell is None or is_number(cell) or isinstance(cell, str | bytes) for cell in array.flat):
        raise InputError(f"{name} must hold only numbers or text")
    return array


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    array = as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not text")
    return array


def items_of(values: Any, name: str) -> list[Any]:
    if not np.iterable(values) or isinstance(values, str | bytes | dict | set):
        raise InputError(f"{name} must be a list, array, tensor or table, not {type(values).__name__}")
    return list(values)


def is_number(cell: Any) -> bool:
    return isinstance(cell, int | float | np.number | np.bool_)


def is_whole(numbers: NDArray[Any]) -> bool:
    """NaN is passed over."""
    return numbers.dtype.kind != "f" or not (np.abs(numbers - np.rint(numbers)) > 0).any()


def is_one_hot(array: NDArray[Any]) -> bool:
    """Along the last axis."""
    return array.dtype.kind in "biuf" and bool(
        ((array == 0) | (array == 1)).all() & (array.sum(-1) == 1).all()
    )


def as_codes(column: NDArray[Any]) -> Codes:
    """In sorted order, with `UNKNOWN` where a value is missing."""
    known = (column == column) & (np.not_equal(column, np.array(None)) if column.dtype == object else True)
    codes = np.full(len(column), UNKNOWN)
    try:
        codes[known] = np.unique(column[known], return_inverse=True)[1]
    except TypeError:  # text and numbers do not sort together
        codes[known] = np.unique(column[known].astype(str), return_inverse=True)[1]
    return codes


def as_labels(values: Any, count: int | None = None, name: str = "labels") -> Codes:
    """One class for each item, from names, numbers or one-hot rows."""
    array = as_array(values, name)
    if array.ndim == 2 and (array.shape[1] == 1 or is_one_hot(array)):
        array = array[:, 0] if array.shape[1] == 1 else array.argmax(1)
    if array.ndim != 1 or count not in (None, len(array)):
        raise InputError(
            f"{name} needs one label for each of {count or 'the'} items, not shape {array.shape}"
        )
    codes = as_codes(array)
    if (codes == UNKNOWN).any():
        raise InputError(f"{name} has missing values; leave those items out")
    if len(codes) > 2 and codes.max() + 1 == len(codes) and not is_whole(array):
        raise InputError(f"{name} must be discrete; put continuous values into bins")
    return codes


def sample(count: int, most: int, seed: int) -> NDArray[np.int64]:
    if most < 1:
        raise InputError(f"max_items must be 1 or more, not {most}")
    return np.sort(np.random.default_rng(seed).permutation(count)[:most])
