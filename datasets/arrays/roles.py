"""Which array of a file is what."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError, suggest
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.keys import NONE, ArrayKeys, several
from refpop.datasets.splits import SPLIT_SPELLINGS
from refpop.datasets.tables import words

Array = NDArray[Any]
BARE = "array"  # the name of an `.npy`'s only one
# The names that each role goes by, the likeliest first.
TITLES = {
    "attributes": ("attributes", "attrs", "factors", "latents_classes"),
    "labels": ("labels", "label", "classes", "y", "target", "targets", "class", "fine_labels"),
    "split": ("split", "splits", "subset", "partition"),
    "names": ("names", "files", "filenames", "paths"),
}
FEATURES = ("features", "feats", "feature", "embeddings", "embedding")
EITHER = ("x", "data", "inputs")
IMAGES = ("images", "imgs", "image", "img", "pixels", "pictures")
LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets", "class", "classes", "onehot", "hot"})
CLASS_NAMES = ("class_names", "target_names", "label_names", "classes")
INDICES = ("idx", "index", "indices", "ids", "mask", "is")
SMALLEST_IMAGE = 8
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
        raise _unreadable(f"'{path}'") from error
    return arrays, objects


def _unreadable(what: str) -> InputError:
    return InputError(
        f"data: {what} is damaged or holds Python objects, which are never loaded; "
        "save plain arrays of numbers or text with numpy.savez"
    )


def read_contents(path: Path, keys: ArrayKeys) -> Contents:
    arrays, objects = read_arrays(path)
    contents = Contents(path, passed=list(objects))
    given = {role: [name.lower() for name in several(names)] for role, names in keys.items()}  # type: ignore[arg-type]
    if given.get("features") and given.get("images"):
        raise InputError("data.arrays: features stand in for images, so name features or images, not both")
    claimed = {name for names in given.values() for name in names}
    _join_splits(arrays, contents, given)
    for role, names in given.items():
        for name in names:
            if name not in {*arrays, *objects} and (name != NONE or role not in TITLES):
                raise InputError(
                    f"data.arrays.{role}: '{path}' has no array '{name}'; {suggest(name, arrays)}"
                )
    needed = claimed | {
        *FEATURES,
        *IMAGES,
        *(t for r in TITLES if r not in given for t in TITLES[r] if r != "names"),
    }
    for name in needed.intersection(objects):
        raise _unreadable(f"'{name}' in '{path}'")

    free = {name: array for name, array in arrays.items() if name not in claimed}
    count = max((len(array) for array in arrays.values() if array.ndim > 1), default=0)
    for name in CLASS_NAMES:
        if name in free and free[name].ndim == 1 and len(free[name]) < count:
            contents.class_names = free.pop(name)
    contents.attribute_names = free.pop("attribute_names", None)
    for role, titles in TITLES.items():
        name = next(iter(given.get(role) or (title for title in titles if title in free)), NONE)
        if name != NONE:
            contents.columns[role], contents.titles[role] = arrays[name], name
            free.pop(name, None)
    if "labels" not in given and "labels" not in contents.columns:
        _find_labels(
            free, count, contents, seen=bool(claimed & {*given.get("features", ()), *given.get("images", ())})
        )
    if names := given.get("images"):
        contents.images, contents.titles["images"] = arrays[names[0]], names[0]
    elif names := given.get("features"):
        contents.features = {name: arrays[name] for name in names}
    else:
        _find_seen(free, contents)
    contents.passed += free
    if BARE in contents.features:
        contents.features = {"features": arrays[BARE]}
    return contents


def _join_splits(arrays: dict[str, Array], contents: Contents, given: dict[str, list[str]]) -> None:
    """`x_train` and `x_test` become `x`, and a column of splits. So do `train_idx` and `test_idx`."""
    claimed = {name for names in given.values() for name in names}
    pieces: dict[str, dict[str, str]] = {}
    for name in [name for name in arrays if arrays[name].ndim and name not in claimed]:
        if match := re.fullmatch(rf"({_SPLIT})[-_ ]?(.*)", name):
            pieces.setdefault(match[2] or "x", {})[SPLIT_SPELLINGS[match[1]]] = name
        elif match := re.fullmatch(rf"(.*?)[-_ ]?({_SPLIT})", name):
            pieces.setdefault(match[1], {})[SPLIT_SPELLINGS[match[2]]] = name
    pieces = {base: names for base, names in pieces.items() if "train" in names and base not in arrays}
    wide = [names for names in pieces.values() if arrays[names["train"]].ndim > 1]
    if not pieces or (not wide and ("split" in given or not arrays.keys().isdisjoint(TITLES["split"]))):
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


def check_lengths(arrays: dict[str, Array], path: Path) -> None:
    lengths = {name: len(array) if array.ndim else 1 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"'{name}' has {length:,}" for name, length in lengths.items())
        raise InputError(
            f"data: the arrays in '{path}' differ in length ({each}); "
            "give each one entry for each item, or choose among them with data.arrays"
        )


def is_one_hot(array: Array) -> bool:
    if array.ndim != 2 or array.dtype.kind not in "biuf" or array.shape[1] < 2:
        return False
    # The first rows settle it for nearly every array of features.
    return all(
        (np.count_nonzero(rows, 1) == 1).all() and (rows.sum(1) == 1).all() for rows in (array[:9], array)
    )


def _find_labels(free: dict[str, Array], count: int, contents: Contents, seen: bool) -> None:
    """Under a name that is not one of the usual."""
    wide = [name for name, array in free.items() if array.ndim > 1 and array.size > count]
    suspects = [
        name
        for name, array in free.items()
        if name not in (*FEATURES, *EITHER, *IMAGES) and array.ndim and len(array) == count
        if ((seen or wide != [name]) and is_one_hot(array)) or (array.size == count and _like_classes(array))
    ]
    named = [name for name in suspects if not LABEL_WORDS.isdisjoint(words(name))]
    if len(named) == 1:
        contents.columns["labels"], contents.titles["labels"] = free.pop(named[0]), named[0]
    elif suspects := named or suspects:
        raise AmbiguousLayoutError(
            f"{_quoted(suspects)} in '{contents.path}' may hold the classes",
            "data.arrays.labels",
            f"'{suspects[0]}', or 'none' to go without",
        )


def _like_classes(array: Array) -> bool:
    return array.dtype.kind != "V" and 1 < len(np.unique(array)) <= len(array) / 2


def _find_seen(free: dict[str, Array], contents: Contents) -> None:
    """What agents look at: every array of features, the default first, or else one of images."""
    wide = [name for name, array in free.items() if array.ndim > 1 and array.dtype.kind in "biuf"]
    if not wide:
        raise InputError(
            f"data: '{contents.path}' holds no features or images; save numbers, with a row for each item"
        )
    images = [name for name in wide if _is_images(name, free[name], contents.path)]
    features = [name for name in wide if name not in images]
    usual = [name for name in (*FEATURES, *EITHER) if name in features]
    if images and not usual:
        images = [name for name in images if name in (*IMAGES, *EITHER)] or images
        if len(images) > 1:
            doubt = f"any of {_quoted(images)} in '{contents.path}' may be the images"
            raise AmbiguousLayoutError(doubt, "data.arrays.images", f"'{images[0]}'")
        contents.images, contents.titles["images"] = free.pop(images[0]), images[0]
        return
    features.sort(key=lambda name: (name not in usual[:1], not usual and is_one_hot(free[name])))
    contents.features = {name: free.pop(name) for name in features}


def _is_images(name: str, array: Array, path: Path) -> bool:
    if name in FEATURES or (pixels := as_pictures(array)) is None:
        return False
    if name in IMAGES or array.ndim == 2:
        return name in IMAGES
    if array.dtype.kind != "f" or pixels.shape[3] == 3:
        return True
    # A table of floats for each item may be a grey image, or a transformer's tokens.
    if array.min() >= 0 and (pixels.shape[1] == pixels.shape[2] or array.ndim == 4):
        return True
    if array.min() < 0 and array.ndim == 3 and pixels.shape[1] != pixels.shape[2]:
        return False
    raise AmbiguousLayoutError(
        f"'{name}' in '{path}', of shape {array.shape}, may be images or features",
        "data.arrays",
        f"{{images: {name}}} or {{features: {name}}}",
    )


def as_pictures(array: Array) -> Array | None:
    """The array as [N, height, width, channels], if it has the shape of images."""
    if array.ndim == 2:  # flattened, as MNIST is; colours come as planes, as in CIFAR
        for channels in (1, 3):
            if (side := round((array.shape[1] / channels) ** 0.5)) ** 2 * channels == array.shape[1]:
                return as_pictures(array.reshape(len(array), channels, side, side))
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = np.moveaxis(array, 1, 3)
    fits = array.ndim == 4 and array.shape[3] in (1, 3, 4) and min(array.shape[1:3]) >= SMALLEST_IMAGE
    return array if fits and array.size and array.dtype.kind in "biuf" else None


def _quoted(names: Iterable[str]) -> str:
    return listed(f"'{name}'" for name in names)
