"""Precomputed features, in a `.npy` or `.npz` file, standing in for images."""

import hashlib
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.common.errors import InputError
from refpop.datasets.imageset import UNLABELLED
from refpop.datasets.layouts import SPLIT_SPELLINGS

ARRAY_SUFFIXES = (".npy", ".npz")
LABELS, SPLITS, NAMES = ("labels", "label", "classes", "y"), ("split", "splits"), ("names", "files")


@dataclass(frozen=True)
class Row:
    """One item's features, by array."""

    name: str
    digest: str
    values: dict[str, NDArray[np.float32]] = field(repr=False, compare=False)

    def open(self, size: int) -> Image.Image:
        """Its first array as a square of greys, so that it can be shown where an image would be."""
        values = next(iter(self.values.values()))
        side = int(np.ceil(np.sqrt(len(values))))
        greys = np.resize(255 * (values - values.min()) / (np.ptp(values) or 1), (side, side))
        return (
            Image.fromarray(greys.astype(np.uint8))
            .resize((size, size), Image.Resampling.NEAREST)
            .convert("RGB")
        )


def list_rows(path: Path) -> list[tuple[Row, str, str]]:
    """Each row, with its class and any split that the file gives it."""
    contents = _read(path)
    columns = [
        next((contents.pop(key) for key in keys if key in contents), None) for keys in (LABELS, SPLITS, NAMES)
    ]
    order = sorted(contents, key=lambda name: name != "features")
    arrays = {name: _features(contents[name], name, path) for name in order if contents[name].ndim > 1}
    if not arrays:
        raise InputError(f"data: '{path}' holds no features; save an array with one row for each item")
    count = len(next(iter(arrays.values())))
    if any(len(a) != count for a in arrays.values()) or any(
        c is not None and c.size != count for c in columns
    ):
        raise InputError(f"data: the arrays in '{path}' differ in length; give each one entry for each item")
    defaults = [UNLABELLED] * count, [""] * count, [f"row {row}" for row in range(count)]
    labels, splits, names = (
        default if column is None else column.ravel().astype(str).tolist()
        for column, default in zip(columns, defaults, strict=True)
    )
    for split in {split for split in splits if split and split.lower() not in SPLIT_SPELLINGS}:
        raise InputError(f"data: '{path}' has the split '{split}'; use train, val or test")
    listed = []
    for row, (label, split, name) in enumerate(zip(labels, splits, names, strict=True)):
        values = {key: array[row] for key, array in arrays.items()}
        digest = hashlib.sha256(
            b"".join(key.encode() + v.tobytes() for key, v in values.items())
        ).hexdigest()[:32]
        listed.append((Row(name, digest, values), label, SPLIT_SPELLINGS.get(split.lower(), "")))
    return listed


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return (
                {"features": loaded}
                if isinstance(loaded, np.ndarray)
                else {k.lower(): loaded[k] for k in loaded}
            )
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(
            f"data: '{path}' is damaged, too large, or holds Python objects, which are never loaded; "
            "save plain arrays of numbers or text with numpy.savez"
        ) from error


def _features(array: NDArray[Any], name: str, path: Path) -> NDArray[np.float32]:
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"data: '{name}' in '{path}' should hold numbers, one row for each item")
    values = array.reshape(len(array), -1).astype(np.float32, copy=False)
    for row in np.flatnonzero(~np.isfinite(values).all(1))[:1]:
        raise InputError(f"data: row {row} of '{name}' in '{path}' holds NaN or infinity")
    return values
