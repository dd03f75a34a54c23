"""From a path, or from nothing, to an ImageSet."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from refpop.common.errors import InputError, suggest
from refpop.common.progress import Track, silent
from refpop.datasets.arrays import ARRAY_SUFFIXES
from refpop.datasets.arrays.items import load_contents
from refpop.datasets.arrays.roles import read_contents
from refpop.datasets.assembly import Selection
from refpop.datasets.imageset import ImageSet
from refpop.datasets.inspection import read_files
from refpop.datasets.keys import ArrayKeys, FolderKeys, LabelKeys
from refpop.datasets.layouts import recognise
from refpop.datasets.layouts.files import Listing, is_picture
from refpop.datasets.scenes import ATTRIBUTES, list_scenes
from refpop.datasets.splits import SplitBy

OTHER_FILES = {
    (
        ".zip",
        ".tar",
        ".gz",
        ".tgz",
        ".bz2",
        ".xz",
        ".7z",
        ".rar",
    ): "is an archive; unpack it, and give that folder",
    (
        ".pt",
        ".pth",
        ".ckpt",
        ".pkl",
        ".pickle",
    ): "is a pickle, which could run code; save its arrays with numpy.savez",
    (
        ".h5",
        ".hdf5",
        ".mat",
        ".parquet",
        ".safetensors",
    ): "is in a format that is not read; save its arrays with numpy.savez",
    (".csv", ".tsv", ".jsonl", ".xlsx"): (
        "is a table; if it holds labels, give the images' folder and name it as data.labels, "
        "and if it holds features, save them with numpy.savez"
    ),
}


def load_images(
    path: str | Path | None = None,
    *,
    max_classes: int | None = None,
    split: SplitBy = "auto",
    folders: FolderKeys | None = None,
    class_folders: bool = False,
    labels: LabelKeys | str | None = None,
    arrays: ArrayKeys | None = None,
    copies: bool = True,
    seed: int = 0,
    track: Track = silent,
) -> ImageSet:
    """The images or features at `path`, or the drawn scenes. `seed` picks the classes and the splits.

    The other arguments are the keys under `data` in a config.
    """
    selection = Selection(max_classes, split, seed)
    labels = {"file": labels} if isinstance(labels, str) else labels
    _check_keys(folders=(folders, FolderKeys), labels=(labels, LabelKeys), arrays=(arrays, ArrayKeys))
    of_folders = {"folders": folders, "class_folders": class_folders, "labels": labels, "copies": not copies}
    if path is None:
        _refuse("the drawn scenes; give data.path", **of_folders, arrays=arrays)
        return _load_scenes(selection)
    root = Path(path).expanduser().absolute()
    if root.is_file() and root.suffix.lower() in ARRAY_SUFFIXES:
        _refuse(f"'{root}', which is not a folder of images; see data.arrays", **of_folders)
        return load_contents(read_contents(root, arrays or {}), selection)
    _check_folder(root)
    _refuse(f"'{root}', which is a folder and not an .npz", arrays=arrays)
    return load_listing(root, recognise(root, folders, labels, class_folders), selection, track, copies)


def _check_keys(**sections: tuple[object, type]) -> None:
    for section, (given, kind) in sections.items():
        if given is None:
            continue
        if not isinstance(given, dict):
            raise InputError(
                f"data.{section}: should be a dict with any of {', '.join(kind.__annotations__)}"
            )
        for key in given.keys() - kind.__annotations__.keys():
            raise InputError(f"data.{section}: unknown key '{key}'; {suggest(key, kind.__annotations__)}")


def _refuse(data: str, **keys: object) -> None:
    for key, value in keys.items():
        if value:
            raise InputError(f"data.{key}: this has no effect on {data}")


def _check_folder(root: Path) -> None:
    if not root.exists():
        raise InputError(f"data: '{root}' does not exist; give the folder that holds the images")
    if not root.is_dir():
        causes = (cause for suffixes, cause in OTHER_FILES.items() if root.suffix.lower() in suffixes)
        other = "is one image; give its folder" if is_picture(root.name) else "is not a folder, .npy or .npz"
        raise InputError(f"data: '{root}' {next(causes, other)}")


def _load_scenes(selection: Selection) -> ImageSet:
    listed = list_scenes(selection.seed)
    chosen, left_out = selection.classes(scene.label for scene, _ in listed)
    scenes, given = zip(*((scene, split) for scene, split in listed if scene.label in chosen), strict=True)
    images = selection.assemble(scenes, [scene.label for scene in scenes], given)
    source = "the scenes' combinations of size and texture"
    return replace(
        images,
        drawn=True,
        attributes=np.array([scene.attributes for scene in scenes], dtype=np.float32),
        attribute_names=[f"{factor}: {value}" for factor, value in ATTRIBUTES],
        account=["Layout: the drawn scenes", *selection.account(images, given, source), *left_out],
    )


def load_listing(
    root: Path,
    listing: Listing,
    selection: Selection,
    track: Track,
    copies: bool = True,
    format_1: bool = False,
) -> ImageSet:
    chosen, left_out = selection.classes(entry.label for entry in listing.entries if not entry.fault)
    entries = [entry for entry in listing.entries if entry.fault or entry.label in chosen]
    items, skipped, near = read_files(root, entries, track, copies=copies, format_1=format_1)
    pictures, labels, given = zip(*items, strict=True)
    order, exact = selection.distinct([picture.digest for picture in pictures], labels, given)
    duplicates = {pictures[copy].name: pictures[first].name for copy, first in exact.items()}
    duplicates |= {copy: duplicates.get(first, first) for copy, first in near.items()}
    pictures, labels, given = zip(*(items[place] for place in order), strict=True)
    images = selection.assemble(pictures, labels, given)
    account = [f"Layout: {listing.layout}", *selection.account(images, given, listing.splits_from)]
    account += [*listing.notes, *left_out]
    account += [] if copies else ["Resized and recompressed copies were not looked for"]
    return replace(images, skipped_files=skipped, duplicate_files=duplicates, account=account)
