"""Which array of a file is what."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from refpop.common.errors import InputError, suggest
from refpop.datasets.arrays.contents import (
    BARE,
    LABEL_WORDS,
    Array,
    Contents,
    join_splits,
    read_arrays,
    unreadable,
)
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.keys import NONE, ArrayKeys, several
from refpop.datasets.tables import words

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
CLASS_NAMES = ("class_names", "target_names", "label_names", "classes")
SMALLEST_IMAGE = 8
FLATTENED = (28 * 28, 3 * 32 * 32)  # MNIST's and CIFAR's rows


def read_contents(path: Path, keys: ArrayKeys) -> Contents:
    arrays, objects = read_arrays(path)
    contents = Contents(path, passed=list(objects))
    given = {role: [name.lower() for name in several(names)] for role, names in keys.items()}  # type: ignore[arg-type]
    if given.get("features") and given.get("images"):
        raise InputError("data.arrays: features stand in for images, so name features or images, not both")
    claimed = {name for names in given.values() for name in names}
    join_splits(arrays, contents, claimed, "split" in given or not arrays.keys().isdisjoint(TITLES["split"]))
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
        raise unreadable(f"'{name}' in '{path}'")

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
    if names := given.get("images", []):
        contents.images, contents.titles["images"] = arrays[names[0]], names[0]
    elif names := given.get("features", []):
        contents.features = {name: arrays[name] for name in names}
    else:
        _find_seen(free, contents)
    contents.passed += free
    if BARE in contents.features:
        contents.features = {"features": arrays[BARE]}
    return contents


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
    if array.ndim == 2:
        return array.dtype == np.uint8 and array.max() > 1 and (name in IMAGES or array.shape[1] in FLATTENED)
    if name in IMAGES or array.dtype.kind != "f" or pixels.shape[3] == 3:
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
    if array.ndim == 2 and array.dtype.kind in "biuf":
        for channels in (1, 3):
            if (side := round((array.shape[1] / channels) ** 0.5)) ** 2 * channels == array.shape[1] > 0:
                planes = np.moveaxis(array.reshape(len(array), channels, side, side), 1, 3)
                # Colours come as planes, as in CIFAR, or pixel by pixel. The right reading is the smoother.
                array = min(planes, array.reshape(len(array), side, side, channels), key=_roughness)
                break
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = np.moveaxis(array, 1, 3)
    fits = array.ndim == 4 and array.shape[3] in (1, 3, 4) and min(array.shape[1:3]) >= SMALLEST_IMAGE
    return array if fits and array.size and array.dtype.kind in "biuf" else None


def _roughness(pictures: Array) -> float:
    return float(sum(np.abs(np.diff(pictures[:50].astype(np.float32), axis=axis)).sum() for axis in (1, 2)))


def _quoted(names: Iterable[str]) -> str:
    return listed(f"'{name}'" for name in names)
