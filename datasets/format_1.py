"""The ways in which a run saved in format 1 may have read its data. Its fingerprint tells which it was."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from refpop.common.errors import InputError
from refpop.common.progress import Track
from refpop.datasets.arrays.contents import BARE, Contents, read_arrays
from refpop.datasets.arrays.items import load_contents
from refpop.datasets.assembly import Selection
from refpop.datasets.imageset import UNLABELLED, ImageSet
from refpop.datasets.layouts.files import (
    OUR_FILES,
    Entry,
    Listing,
    Parts,
    files_below,
    spelt_alike,
    spelt_as_first,
    stem,
    suffix,
)
from refpop.datasets.layouts.public import list_public
from refpop.datasets.loading import load_listing
from refpop.datasets.tables import read_columns

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
COLUMNS = {
    "labels": ("labels", "label", "classes", "y"),
    "split": ("split", "splits"),
    "names": ("names", "files"),
}
NOTE = "The data is read as this run read it, which is not how a new run would"


def readings(
    root: Path, selection: Selection, recorded: Mapping[str, Any], track: Track
) -> Iterator[Callable[[], ImageSet]]:
    if root.is_file():
        yield partial(_arrays, root, selection)
        return
    trained, labelled = set(recorded["training_classes"]), recorded["clusters"] is None
    likely = [
        listing
        for listing in (_listings(root) if root.is_dir() else ())
        if len(listing.entries) >= recorded["images"] and labelled == (listing.entries[0].label != UNLABELLED)
    ]
    # Class folders may have been renamed since, so their names only say what to try first.
    for listing in sorted(likely, key=lambda each: len(trained - {entry.label for entry in each.entries})):
        yield partial(load_listing, root, replace(listing, notes=[NOTE]), selection, track, format_1=True)


def _arrays(path: Path, selection: Selection) -> ImageSet:
    """Every array of more than one dimension was features, and labels were whatever they printed as."""
    arrays = {
        "features" if name == BARE and path.suffix.lower() == ".npy" else name: array
        for name, array in read_arrays(path)[0].items()
    }
    contents = Contents(path)
    for role, titles in COLUMNS.items():
        for name in [title for title in titles if title in arrays][:1]:
            contents.columns[role], contents.titles[role] = arrays.pop(name).ravel(), name
    wide = sorted((name for name in arrays if arrays[name].ndim > 1), key=lambda name: name != "features")
    contents.features = {name: arrays.pop(name) for name in wide}
    if not wide:
        raise InputError(f"data: '{path}' holds no features")
    images = load_contents(contents, selection, labels_as_printed=True)
    return replace(images, account=[*images.account, NOTE])


def _listings(root: Path) -> Iterator[Listing]:
    @cache
    def hidden(folder: Parts) -> bool:
        """Whatever lay beside a file of one of our names was taken for a run's figures."""
        marked = any(root.joinpath(*folder, name).is_file() for name in OUR_FILES)
        return bool(folder) and (marked or hidden(folder[:-1]))

    files = [file for file in files_below(root) if suffix(file[-1]) in SUFFIXES and not hidden(file[:-1])]
    levels = zip(*(file[:-1] for file in files), strict=False)
    wrappers = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    for depth in range(len(wrappers) + 1):
        base = root.joinpath(*wrappers[:depth])
        with suppress(InputError):
            if listing := list_public(base):
                yield replace(
                    listing, entries=[e for e in listing.entries if e.box or suffix(e.path.name) in SUFFIXES]
                )
            if (base / "train.csv").is_file() and (base / "images").is_dir():
                yield _mini_imagenet(base)
        nested = [file for file in files if len(file) > depth + 1]
        yield Listing("a folder for each class", [Entry(root.joinpath(*f), f[depth]) for f in nested])
        if all(file[depth].lower() in SPLITS for file in nested):
            entries = [Entry(root.joinpath(*f), UNLABELLED, SPLITS[f[depth].lower()]) for f in nested]
            yield Listing("split folders", entries, "their names")
            entries = [
                replace(e, label=f[depth + 1]) for e, f in zip(entries, nested, strict=True) if f[depth + 2 :]
            ]
            yield Listing("split folders, with a folder for each class", spelt_alike(entries), "their names")
    yield Listing("a flat folder", [Entry(root.joinpath(*file), UNLABELLED) for file in files])


def _mini_imagenet(root: Path) -> Listing:
    entries = [
        Entry(root / "images" / file, label, SPLITS[stem(table.name).lower()])
        for table in sorted(root.iterdir())
        if suffix(table.name) == ".csv" and stem(table.name).lower() in SPLITS
        for file, label in read_columns(table, ("filename", "label"))
    ]
    return Listing("images with a table of labels", spelt_as_first(entries), "the tables' names")
