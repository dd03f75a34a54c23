"""Which folders are classes, which are splits, and which only wrap others."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from refpop.common.errors import InputError, suggest
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.imageset import SPLITS, UNLABELLED
from refpop.datasets.keys import FolderKeys, several
from refpop.datasets.layouts.files import Entry, Listing, Parts, branches, entry, shown, spelt_alike
from refpop.datasets.splits import SPLIT_SPELLINGS, split_in, splits_named
from refpop.datasets.tables import plain, words

WRAPPERS = frozenset(
    {"images", "image", "imgs", "img", "jpegimages", "photos", "pictures", "data", "dataset"}
)
UNSORTED = frozenset(
    {"unlabeled", "unlabelled", "unknown", "unsorted", "pred", "predict", "prediction", "predictions"}
)
FEW = 4  # more folders than this are seldom splits
Folders = Mapping[str, list[Parts]]


def in_classes(root: Path, files: Sequence[Parts], depth: int, split: str | None = None) -> list[Entry]:
    classes, loose = branches(files, depth)
    return [entry(root, file, name, split) for name, held in classes.items() for file in held] + _strays(
        root, loose
    )


def _strays(root: Path, files: Sequence[Parts]) -> list[Entry]:
    return [entry(root, file, "", fault="it is in no class folder") for file in files]


def unwrapped(pictures: Sequence[Parts]) -> tuple[int, list[Parts], list[Parts]]:
    """How many folders wrap the data, as archives unpack; the data; and any odd picture beside a wrapper."""
    depth, files = 0, list(pictures)
    outside: list[Parts] = []
    while True:
        folders, loose = branches(files, depth)
        inner = next(iter(folders.values()), [])
        if len(folders) != 1 or 10 * len(loose) > len(inner):
            return depth, files, outside
        if loose and len(branches(inner, depth + 1)[0]) < 2:
            return depth, files, outside
        depth, files, outside = depth + 1, inner, outside + loose


def list_folders(root: Path, pictures: Sequence[Parts], as_classes: bool = False) -> Listing:
    depth, files, outside = unwrapped(pictures)
    folders, loose = branches(files, depth)
    if len(folders) < 2:
        if as_classes:
            raise InputError(f"data.class_folders: '{root}' has no class folders; remove this key")
        return Listing("a flat folder", [entry(root, file, UNLABELLED) for file in pictures])
    if as_classes or not (listing := _list_splits(root, folders, depth)):
        listing, loose = Listing("a folder for each class", in_classes(root, files, depth)), []
    return replace(listing, entries=listing.entries + _strays(root, outside + loose))


def list_named(root: Path, pictures: Sequence[Parts], keys: FolderKeys) -> Listing:
    """The folders that the user gave to each split."""
    given: Mapping[str, list[str]] = {split: several(names) for split, names in keys.items()}  # type: ignore[arg-type]
    if not given.get("train"):
        raise InputError("data.folders.train: this key is missing; name the folder to train on")
    splits: dict[Parts, str] = {}
    held = {}
    for split, names in given.items():
        for name in names:
            folder = PurePath(os.path.relpath(root / name.replace("\\", "/"), root)).parts
            if not (files := [file for file in pictures if file[: len(folder)] == folder]):
                known = {"/".join(file[:end]) for file in pictures for end in range(1, min(len(file), 4))}
                hint = suggest(name, sorted(known)[:30]) if known else "it has no folders"
                raise InputError(f"data.folders.{split}: '{root}' has no images in '{name}'; {hint}")
            for other in splits:
                if other[: len(folder)] == folder[: len(other)]:
                    raise InputError(f"data.folders: {shown(other)} and {shown(folder)} overlap; keep one")
            splits[folder], held[folder] = split, files
    listing = _in_splits(root, splits, held)
    taken = {file for files in held.values() for file in files}
    rest = Counter(shown(file[:1]) if file[1:] else "loose files" for file in pictures if file not in taken)
    notes = [f"Passed over {rest.total():,} images outside data.folders: {listed(rest)}"] if rest else []
    return replace(listing, notes=notes)


def _class_depth(files: Sequence[Parts], depth: int) -> int:
    """Where the class folders of a split lie. Archives unpack to `seg_train/seg_train` or `val/images`."""
    folders, loose = branches(files, depth)
    name = next(iter(folders), "")
    wraps = name.lower() in WRAPPERS | UNSORTED or split_in(name) or name == files[0][depth - 1]
    return _class_depth(files, depth + 1) if len(folders) == 1 and not loose and wraps else depth


def _list_splits(root: Path, folders: Folders, depth: int) -> Listing | None:
    """None if the folders are classes."""
    paths = {name: files[0][: depth + 1] for name, files in folders.items()}
    inside = {
        name: {plain(inner) for inner in branches(files, _class_depth(files, depth + 1))[0]}
        for name, files in folders.items()
    }
    named = splits_named(folders)
    unsorted = {name for name in folders if UNSORTED.intersection(words(name)) and not inside[name]}
    rest = [name for name in folders if name not in named and name not in unsorted]
    training = [name for name, split in named.items() if split == "train"]
    sorted_training = any(inside[name] for name in training)

    def doubt(text: str) -> AmbiguousLayoutError:
        first = (training or [name for name in folders if inside[name]] or list(folders))[0]
        others = [name for name in folders if name != first]
        last = next((name for name in others if named.get(name) == "test"), others[-1])
        example = f"{{train: {'/'.join(paths[first])}, test: {'/'.join(paths[last])}}}"
        return AmbiguousLayoutError(text, "data.folders", f"{example}, or with data.class_folders: true")

    if (
        all(inside.values())
        and not named
        and all(set(names) <= SPLIT_SPELLINGS.keys() for names in inside.values())
    ):
        return _splits_in_classes(root, folders, depth)
    # `train` and `test tube` are also fine names for classes.
    if training and (not rest or (sorted_training and len(set(named.values())) > 1)):
        if strangers := [name for name in rest if inside[name]]:
            raise doubt(f"{shown(paths[strangers[0]])} holds class folders, and is named as no split")
        for split in SPLITS:
            alike = [name for name in named if named[name] == split and (inside[name] or not sorted_training)]
            if len(alike) > 1 and any(name.lower() not in SPLIT_SPELLINGS for name in alike):
                raise doubt(f"any of {listed(alike)} may be the {split} split")
        besides = {tuple(w for w in words(name) if w.isalpha() and not split_in(w)) for name in named} - {()}
        if not sorted_training and len(besides) > 1:
            raise doubt(f"{listed(folders)} may be splits or classes")
        splits = {paths[name]: split for name, split in named.items()}
        return _in_splits(root, splits, {paths[name]: files for name, files in folders.items()})
    uses = Counter(inner for names in inside.values() for inner in names)
    shared = {inner for inner, count in uses.items() if count > 1}
    twins = [name for name, names in inside.items() if 2 * len(names & shared) > max(2, len(names))]
    if len(twins) > 1 and 2 * len(twins) >= len(folders):
        raise doubt(f"{listed(twins)} hold the same folders ({listed(sorted(shared), 3)}), as splits would")
    for name in (name for name in folders if len(inside[name]) > 1):
        alone = not any(inside[other] for other in folders if other != name)
        if name.lower() in WRAPPERS or (name in named and (alone or len(folders) <= FEW)):
            raise doubt(f"the classes may be {listed(folders, 3)}, or the folders in {shown(paths[name])}")
    if training and len(set(named.values())) > 1 and len(rest) <= len(named):
        raise doubt(f"{listed(folders)} may be splits or classes")
    return None


def _in_splits(root: Path, splits: Mapping[Parts, str], held: Mapping[Parts, list[Parts]]) -> Listing:
    """Beside training images in class folders, a folder without any has no labels, and is passed over."""
    depths = {folder: _class_depth(held[folder], len(folder)) for folder in splits}
    classed = [folder for folder in splits if branches(held[folder], depths[folder])[0]]
    if any(splits[folder] == "train" for folder in classed):
        layout, taken = "split folders, with a folder for each class", classed
        entries = spelt_alike([e for f in classed for e in in_classes(root, held[f], depths[f], splits[f])])
    else:
        layout, taken = "split folders", list(splits)
        entries = [
            entry(root, file, UNLABELLED, splits[folder]) for folder in splits for file in held[folder]
        ]
    taken.sort(key=lambda folder: SPLITS.index(splits[folder]))
    source = ", ".join(f"{shown(folder)} ({splits[folder]})" for folder in taken)
    return Listing(layout, entries, source, unlabelled={f: held[f] for f in held if f not in taken})


def _splits_in_classes(root: Path, folders: Folders, depth: int) -> Listing:
    entries = []
    for name, files in folders.items():
        splits, loose = branches(files, _class_depth(files, depth + 1))
        named = splits_named(splits)
        entries += [entry(root, file, name, named[inner]) for inner in splits for file in splits[inner]]
        entries += [entry(root, file, "", fault="it is in no split folder") for file in loose]
    return Listing("a folder for each class, with split folders", entries, "the folders in each class")
