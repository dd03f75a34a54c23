"""Checking what a player did."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.imageset import Indices


def checked(action: Any, shape: tuple[int, ...], limit: int, what: str) -> Indices:
    values: NDArray[Any] = np.asarray(action)
    if values.shape == shape and values.dtype.kind in "iu":
        values = values.astype(np.int64)
        # Seen as unsigned, a negative number is too large as well.
        if values.view(np.uint64).max() < limit:
            return values
    wanted = f"integers of shape {shape}" if shape else "one integer"
    raise InputError(f"{what} must be {wanted}, from 0 to {limit - 1}; got {action!r}")
