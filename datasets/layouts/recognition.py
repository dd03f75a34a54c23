"""Weigh what a folder's subfolders say against what its tables do."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from refpop.common.errors import InputError
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.imageset import UNLABELLED
from refpop.datasets.keys import NONE, FolderKeys, LabelKeys, several
from refpop.datasets.layouts.files import (
    Entry,
    Listing,
    Parts,
    entry,
    files_below,
    is_picture,
    shown,
    spelt_alike,
    spelt_as_first,
    suffix,
)
from refpop.datasets.layouts.folders import list_folders, list_named, unwrapped
from refpop.datasets.layouts.label_tables import Finder
from refpop.datasets.layouts.labelling import Labelled, read_labels, table_files
from refpop.datasets.layouts.masks import find_masks
from refpop.datasets.layouts.public import list_public
from refpop.datasets.splits import split_in
from refpop.datasets.tables import plain, words


def list_images(root: Path) -> list[Entry]:
    return recognise(root).entries


def recognise(
    root: Path,
    folders: FolderKeys | None = None,
    labels: LabelKeys | None = None,
    class_folders: bool = False,
) -> Listing:
    if class_folders and (folders or labels):
        other = "folders" if folders else "labels"
        raise InputError(f"data.{other}: this has no effect with data.class_folders; remove one of them")
    told = bool(folders or labels or class_folders)
    if not told and (listing := list_public(root)):
        return listing
    files = list(files_below(root))
    if not (pictures := [file for file in files if is_picture(file[-1])]):
        packed = [
            file[-1] for file in files if suffix(file[-1]) in (".zip", ".tar", ".gz", ".tgz", ".npz", ".npy")
        ]
        hint = f"unpack or name '{packed[0]}'" if packed else "give a folder of JPEG, PNG or similar files"
        raise InputError(f"data: found no images in '{root}'; {hint}")
    depth, inner, _ = unwrapped(pictures)
    for end in range(0 if told else depth):
        if listing := list_public(root.joinpath(*inner[0][: end + 1])):
            return listing
    if class_folders:
        return list_folders(root, pictures, as_classes=True)
    masks = find_masks(root, pictures)
    masked = {file for held in masks.values() for file in held}
    notes = [f"Passed over {len(masked):,} masks: {listed(masks)}"] if masks else []
    listing = _list(
        root, [file for file in pictures if file not in masked], files, folders, labels or {}, notes
    )
    if count := sum(map(len, listing.unlabelled.values())):
        notes.append(f"Passed over {count:,} images with no labels: {listed(map(shown, listing.unlabelled))}")
    return replace(listing, notes=[*listing.notes, *notes])


def _list(
    root: Path,
    pictures: list[Parts],
    files: list[Parts],
    folders: FolderKeys | None,
    keys: LabelKeys,
    notes: list[str],
) -> Listing:
    no_tables = [name.lower() for name in several(keys.get("file"))] == [NONE]
    tables = table_files(root, files, unwrapped(pictures)[0], {} if no_tables else keys)
    if no_tables and (len(keys) > 1 or not tables):
        cause = "its columns have no effect, since its file is none" if tables else f"'{root}' has no table"
        raise InputError(f"data.labels: {cause}; remove the key")
    try:
        listing = list_named(root, pictures, folders) if folders else list_folders(root, pictures)
    except AmbiguousLayoutError:
        if not keys or no_tables:
            raise
        listing = Listing("", [entry(root, file, UNLABELLED) for file in pictures])
    if no_tables or not tables:
        return listing
    by_path = {each.path: each for each in listing.entries}
    in_folders = {file: by_path[path] for file in pictures if (path := root.joinpath(*file)) in by_path}
    if folders:
        pictures = [*in_folders, *(file for held in listing.unlabelled.values() for file in held)]
    classes = {each.label for each in listing.entries} - {"", UNLABELLED}
    # Folders such as part_1 and part_2 may be no classes at all.
    needed = len({tuple(filter(str.isalpha, words(name))) or name for name in classes}) < 2
    try:
        found = read_labels(root, tables, Finder(pictures), keys, needed)
    except InputError as error:
        if keys or needed:
            raise
        # The folders give the classes, and a table of something else is no reason to stop.
        notes.append(f"Passed over a table: {str(error).removeprefix('data: ').partition(';')[0]}")
        return listing
    if passed := [name for name in map("/".join, tables) if not found or name not in found.source]:
        notes.append(f"Took no labels from {listed(passed)}")
    if found is None:
        return listing
    if classes and not keys and (joined := _with_folders(listing, in_folders, found, notes)):
        return joined
    return _by_tables(root, pictures, in_folders, found, listing, overruled=bool(folders))


def _with_folders(
    listing: Listing, in_folders: dict[Parts, Entry], found: Labelled, notes: list[str]
) -> Listing | None:
    """Class folders and a table. None if the table agrees with the folders, and adds the splits."""
    both = [(in_folders[f], each) for f, each in found.entries.items() if f in in_folders and not each.fault]
    pairs = {(ours.label, plain(theirs.label)) for ours, theirs in both if not ours.fault}
    class_of = {theirs: ours for ours, theirs in pairs}
    if not len(pairs) == len(class_of) == len(dict(pairs)):
        raise AmbiguousLayoutError(
            f"the folders and {found.source} sort the images into different classes",
            "data.labels.file",
            "that table's name, or 'none' if the folders are the classes",
        )
    if not listing.splits_from and len({theirs.split for _, theirs in both} - {None}) > 1:
        return None
    # As in Tiny-ImageNet, a table may label a held-out folder that has no class folders.
    class_of = {plain(each.label): each.label for each in listing.entries if not each.fault} | class_of
    entries, unlabelled, source = list(listing.entries), dict(listing.unlabelled), listing.splits_from
    for folder, held in listing.unlabelled.items():
        given = [found.entries[file] for file in held if file in found.entries]
        names = {plain(each.label) for each in given if not each.fault}
        if (split := split_in(folder[-1])) and len(names) > 1 and names <= class_of.keys():
            entries += [replace(e, label=class_of.get(plain(e.label), ""), split=split) for e in given]
            source += f", {shown(folder)} ({split})"
            notes.append(f"Labels of {shown(folder)}: {found.source}")
            if rest := [file for file in unlabelled.pop(folder) if file not in found.entries]:
                unlabelled[folder] = rest
    if len(entries) == len(listing.entries):
        notes.append(f"Took the classes from the folders, and not from {found.source}")
    layout = "Tiny-ImageNet" if "val_annotations.txt" in found.source else listing.layout
    return Listing(layout, spelt_alike(entries), source, listing.notes, unlabelled)


def _by_tables(
    root: Path,
    pictures: list[Parts],
    in_folders: dict[Parts, Entry],
    found: Labelled,
    listing: Listing,
    overruled: bool,
) -> Listing:
    """With `overruled`, the user has named the split folders, so the tables' splits do not count."""
    tabled = not overruled and len({each.split for each in found.entries.values()}) > 1
    used = Counter(file[:-1] for file, each in found.entries.items() if not each.fault)
    entries: list[Entry] = []
    unlabelled: dict[Parts, list[Parts]] = {}
    for file in pictures:
        if file[1:] and file[:-1] not in used:
            unlabelled.setdefault(file[:-1], []).append(file)
        elif each := found.entries.get(file):
            by_folder = in_folders[file].split if file in in_folders else None
            entries.append(replace(each, split=(each.split if tabled else None) or by_folder))
        else:
            entries.append(entry(root, file, "", fault="no table gives it a label"))
    if not used:
        raise InputError(
            f"data: {found.source}, gives no image a label; fill it in, or set data.labels to none"
        )
    source = found.splits_from if tabled else listing.splits_from
    if len({each.split for each in entries if not each.fault}) == 1:
        entries, source = [replace(each, split=None) for each in entries], ""
    notes = [f"Labels: {found.source}", *listing.notes]
    return Listing(
        "images with a table of labels", spelt_as_first(entries) + found.missing, source, notes, unlabelled
    )
