"""Weigh what a folder's subfolders say against what its tables do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from refpop.common.errors import InputError, suggest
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
    stem,
    suffix,
)
from refpop.datasets.layouts.folders import list_folders, list_named, unwrapped
from refpop.datasets.layouts.labels import Finder, Table, likely_label, open_table, titled_label
from refpop.datasets.layouts.masks import find_masks
from refpop.datasets.layouts.public import list_public
from refpop.datasets.splits import split_in
from refpop.datasets.tables import plain, words

TABLES = (".csv", ".tsv", ".jsonl")
UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".json", ".parquet", ".mat")
TABLE_WORDS = frozenset({"label", "labels", "imagelabels", "metadata", "annotations", "classes"})
MOST_TABLES = 30  # more than this are data of another kind, such as one for each image


class Labelled(NamedTuple):
    """What the tables say."""

    entries: dict[Parts, Entry]
    missing: list[Entry]  # listed, but not there
    source: str
    splits_from: str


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
    for folder, held in listing.unlabelled.items():
        notes.append(f"Passed over {shown(folder)}: its {len(held):,} images have no labels")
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
    if no_tables and len(keys) > 1:
        raise InputError("data.labels: its columns have no effect, since its file is none; remove them")
    doubt = None
    try:
        listing = list_named(root, pictures, folders) if folders else list_folders(root, pictures)
    except AmbiguousLayoutError as error:
        if not keys or no_tables:
            raise
        doubt, listing = error, Listing("", [entry(root, file, UNLABELLED) for file in pictures])
    if no_tables:
        return listing
    by_path = {each.path: each for each in listing.entries}
    in_folders = {file: by_path[path] for file in pictures if (path := root.joinpath(*file)) in by_path}
    if folders:
        pictures = [*in_folders, *(file for held in listing.unlabelled.values() for file in held)]
    classed = any(each.label not in ("", UNLABELLED) for each in listing.entries)
    tables = _tables(root, files, pictures, keys, classed)
    try:
        found = _read_tables(root, tables, Finder(pictures), keys, classed)
    except InputError as error:
        if keys or not classed:
            raise
        found = None  # the folders give the classes, and a table of something else is no reason to stop
        notes.append(f"Passed over a table: {str(error).removeprefix('data: ').partition(';')[0]}")
    else:
        if passed := [name for name in map("/".join, tables) if not found or name not in found.source]:
            notes.append(f"Took no labels from {listed(passed)}")
    if found is None:
        if doubt:
            raise doubt
        return listing
    if classed and not keys and (joined := _with_folders(listing, in_folders, found, notes)):
        return joined
    return _by_tables(root, pictures, in_folders, found, listing, overruled=bool(folders))


def _tables(
    root: Path, files: list[Parts], pictures: list[Parts], keys: LabelKeys, classed: bool
) -> list[Parts]:
    """The files that may hold labels."""
    if names := several(keys.get("file")):
        for name in names:
            if not (root / name).is_file():
                known = ["/".join(file) for file in files if suffix(file[-1]) in TABLES][:MOST_TABLES]
                hint = suggest(name, known) if known else "give a path from there to a CSV or JSONL file"
                raise InputError(f"data.labels.file: '{root}' has no '{name}'; {hint}")
        return [Path(name).parts for name in names]
    deepest, found, unread = unwrapped(pictures)[0] + 3, [], []
    for file in files:
        if len(file) > deepest or is_picture(file[-1]):
            continue
        kind, name = suffix(file[-1]), words(stem(file[-1]))
        suggestive = not TABLE_WORDS.isdisjoint(name) or split_in(stem(file[-1]))
        if "submission" in name or name == ["attributes"]:
            continue
        if kind in TABLES or (kind == ".txt" and suggestive):
            found.append(file)
        elif kind in UNREAD_TABLES and {"label", "labels", "imagelabels"}.intersection(name):
            unread.append(file)
    if len(found) > MOST_TABLES:
        found = [file for file in found if len(file) < deepest - 1][:MOST_TABLES]
    if unread and not found and not classed:
        doubt = f"'{'/'.join(unread[0])}' may hold labels, and only CSV and JSONL tables are read"
        raise AmbiguousLayoutError(doubt, "data.labels", "a CSV copy of it, or 'none' to go without labels")
    return found


def _read_tables(
    root: Path, files: Sequence[Parts], finder: Finder, keys: LabelKeys, classed: bool
) -> Labelled | None:
    tables = []
    for file in files:
        if table := open_table(root, file, finder, keys):
            tables.append(table)
        elif "file" in keys or (
            not classed
            and suffix(file[-1]) in TABLES
            and len(files) == 1
            and ({"label", "labels", "metadata", "train"}.intersection(words(file[-1])))
        ):
            raise InputError(
                f"data: no column of '{'/'.join(file)}' names images such as '{finder.pictures[0][-1]}'; "
                "give it one beside the labels, or set data.labels to none"
            )
    tables.sort(key=lambda table: table.split not in (None, "train"))
    titles = next(filter(None, (titled_label(table, keys) for table in tables)), [])
    if tables and "label" in keys and not titles:
        tables[0].labels(several(keys["label"]))
    if not (titles := titles or next(filter(None, map(likely_label, tables)), [])):
        if keys:
            raise InputError(
                f"data.labels: found no table of images and their classes in '{root}'; "
                "name one with data.labels.file, and its column with data.labels.label"
            )
        return None
    having = [table for table in tables if all(table.place(title) is not None for title in titles)]
    return _join(root, tables if "file" in keys else having, titles, finder, keys)


def _join(root: Path, tables: list[Table], titles: list[str], finder: Finder, keys: LabelKeys) -> Labelled:
    entries: dict[Parts, Entry] = {}
    origins, missing, sources = {}, [], []
    for table in tables:
        splits, column = table.splits(keys.get("split"))
        if column or (own := table.split):
            sources.append(f"column '{column}' of {table.name}" if column else f"{table.name} ({own})")
        labels, pictures, own = table.labels(titles), table.pictures(finder, splits), table.split
        for (line, row), file, label, split in zip(table.rows, pictures, labels, splits, strict=True):
            place = f"line {line} of {table.name}"
            if file is None:
                name = "".join(row[table.image : table.image + 1]) or place
                missing.append(Entry(root / name, "", fault=f"{place} names no image that is there"))
                continue
            new = entry(root, file, label, split or own, "" if label else f"{place} gives it no label")
            old = entries.get(file)
            if old and not old.fault and not new.fault and plain(old.label) != plain(label):
                raise AmbiguousLayoutError(
                    f"{origins[file]} calls '{file[-1]}' {old.label}, and {place} calls it {label}",
                    "data.labels.file",
                    "a table with one row for each image",
                )
            if not old or old.fault or (not new.fault and not old.split):
                entries[file], origins[file] = new, place
    columns = f"column '{titles[0]}'" if len(titles) == 1 else f"the one-hot columns {listed(titles, 3)}"
    image = tables[0].header[tables[0].image] if tables[0].image < len(tables[0].header) else ""
    source = f"{columns} of {', '.join(table.name for table in tables)}, by column '{image}'"
    return Labelled(entries, missing, source, ", ".join(sources))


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
