"""Arrays on disk that are written in batches and read a few rows at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def write_rows(path: Path, batches: Iterable[NDArray[Any]], count: int) -> None:
    """Stream batches that add up to `count` rows into one .npy file."""
    with path.open("wb") as file:
        for batch in batches:
            if file.tell() == 0:
                header = {
                    "descr": batch.dtype.str,
                    "fortran_order": False,
                    "shape": (count, *batch.shape[1:]),
                }
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(batch).data)


def read_rows(path: Path, rows: NDArray[np.int64]) -> NDArray[Any]:
    """Copy rows out of a .npy file. The mapping ends with the call, so its pages leave our memory."""
    return np.asarray(np.load(path, mmap_mode="r")[rows])
