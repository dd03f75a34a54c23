"""Read a file's arrays, and join those that come as one for each split."""

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.errors import listed
from refpop.datasets.splits import SPLIT_SPELLINGS
from refpop.datasets.tables import words

Array = NDArray[Any]
BARE = "array"  # the name of an `.npy`'s only one
LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets", "class", "classes", "onehot", "hot"})
INDICES = ("idx", "index", "indices", "ids", "mask", "is")
_SPLIT = "|".join(sorted(SPLIT_SPELLINGS, key=len, reverse=True))


@dataclass
class Contents:
    """A file's arrays by role. Either `features` or `images` is filled."""

    path: Path
    features: dict[str, Array] = field(default_factory=dict)
    images: Array | None = None
    columns: dict[str, Array] = field(default_factory=dict)  # by role
    titles: dict[str, str] = field(default_factory=dict)  # by role: the array that was taken
    class_names: Array | None = None
    attribute_names: Array | None = None
    passed: list[str] = field(default_factory=list)


def read_arrays(path: Path) -> tuple[dict[str, Array], list[str]]:
    """The arrays by name in lower case, and the names of those that hold Python objects."""
    arrays, objects = {}, []
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {BARE: loaded}, []
            for name in loaded:
                try:
                    arrays[name.lower()] = np.asarray(loaded[name])
                except ValueError:
                    objects.append(name.lower())
    except MemoryError:
        raise InputError(f"data: '{path}' does not fit in memory; save fewer rows") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(f"'{path}'") from error
    return arrays, objects


def unreadable(what: str) -> InputError:
    return InputError(
        f"data: {what} is damaged or holds Python objects, which are never loaded; "
        "save plain arrays of numbers or text with numpy.savez"
    )


def check_lengths(arrays: dict[str, Array], path: Path) -> None:
    lengths = {name: len(array) if array.ndim else 1 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"'{name}' has {length:,}" for name, length in lengths.items())
        raise InputError(
            f"data: the arrays in '{path}' differ in length ({each}); "
            "give each one entry for each item, or choose among them with data.arrays"
        )


def join_splits(arrays: dict[str, Array], contents: Contents, claimed: set[str], has_splits: bool) -> None:
    """`x_train` and `x_test` become `x`, and a column of splits. So do `train_idx` and `test_idx`."""
    pieces: dict[str, dict[str, str]] = {}
    for name in [name for name in arrays if arrays[name].ndim and name not in claimed]:
        if match := re.fullmatch(rf"({_SPLIT})[-_ ]?(.*)", name):
            pieces.setdefault(match[2] or "x", {})[SPLIT_SPELLINGS[match[1]]] = name
        elif match := re.fullmatch(rf"(.*?)[-_ ]?({_SPLIT})", name):
            pieces.setdefault(match[1], {})[SPLIT_SPELLINGS[match[2]]] = name
    pieces = {base: names for base, names in pieces.items() if "train" in names and base not in arrays}
    wide = [names for names in pieces.values() if arrays[names["train"]].ndim > 1]
    if not pieces or (not wide and has_splits):
        return
    if not wide:
        if names := next((pieces[base] for base in INDICES if base in pieces), None):
            arrays["split"] = _from_indices(
                {split: arrays.pop(name) for split, name in names.items()}, arrays, contents
            )
            contents.titles["splits from"] = listed(names.values())
        return
    # A split that lacks an array, such as a test set without labels, is of no use.
    needed = [
        n
        for base, n in pieces.items()
        if n in wide or base in claimed or not LABEL_WORDS.isdisjoint(words(base))
    ]
    splits = [split for split in wide[0] if all(split in names for names in needed)]
    pieces = {base: names for base, names in pieces.items() if all(split in names for split in splits)}
    for split in splits:
        check_lengths({names[split]: arrays[names[split]] for names in pieces.values()}, contents.path)
    lengths = [len(arrays[wide[0][split]]) for split in splits]
    for base, names in pieces.items():
        if len({arrays[names[split]].shape[1:] for split in splits}) > 1:
            shapes = listed(f"'{names[split]}' is {arrays[names[split]].shape}" for split in splits)
            raise InputError(f"data: the splits in '{contents.path}' differ in shape: {shapes}")
        arrays[base] = np.concatenate([arrays.pop(names[split]) for split in splits])
        for name in [name for name in names.values() if name in arrays]:
            contents.passed.append(name)
            del arrays[name]
    arrays["split"] = np.repeat(splits, lengths)
    contents.titles["splits from"] = listed(wide[0][split] for split in splits)


def _from_indices(chosen: dict[str, Array], arrays: dict[str, Array], contents: Contents) -> Array:
    count = max((len(array) for array in arrays.values() if array.ndim > 1), default=0)
    splits = np.full(count, "test" if len(chosen) == 1 else "train", "U5")
    for split in sorted(chosen, key=lambda split: split == "train"):
        rows = chosen[split]
        try:
            splits[rows.astype(bool) if len(rows) == count and rows.max() <= 1 else rows] = split
        except (IndexError, TypeError):
            raise InputError(
                f"data: the {split} indices in '{contents.path}' are not all rows of it"
            ) from None
    return splits
