"""Recognise how a folder of images is laid out, and list what is in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from refpop.datasets.decoding import IMAGE_SUFFIXES, Box
from refpop.datasets.errors import InputError
from refpop.datasets.tables import read_columns, read_index, read_lines

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Entry:
    """One listed file. `split` is set when the layout itself assigns one."""

    path: Path
    label: str
    split: str | None = None
    box: Box | None = None


def list_images(root: Path) -> list[Entry]:
    if not root.is_dir():
        raise InputError(f"data: '{root}' is not a folder; give the folder that holds the images")
    if folder := cub_folder(root):
        return _list_cub(folder)
    if folder := awa2_folder(root):
        return _list_awa2(folder)
    if (root / "train.csv").is_file() and (root / "images").is_dir():
        return _list_csv(root)
    entries = _list_folders(root)
    if not entries:
        raise InputError(f"data: found no class folders with images in '{root}'; use one folder per class")
    return entries


def cub_folder(root: Path) -> Path | None:
    return _folder_with(root, "CUB_200_2011", "images.txt", "image_class_labels.txt")


def awa2_folder(root: Path) -> Path | None:
    return _folder_with(root, "Animals_with_Attributes2", "predicates.txt", "JPEGImages")


def _folder_with(root: Path, unpacked: str, *names: str) -> Path | None:
    """Users may name an archive's own folder, or the one that they unpacked it in."""
    return next((f for f in (root, root / unpacked) if all((f / name).exists() for name in names)), None)


def _children(folder: Path) -> list[Path]:
    """What a folder holds, less the litter of operating systems and editors."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images_below(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # a symlink that loops
        return
    for path in _children(folder):
        if path.is_dir():
            yield from _images_below(path, ancestors | {real})
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path


def _list_classes(folder: Path, split: str | None) -> list[Entry]:
    classes = [path for path in _children(folder) if path.is_dir()]
    return [Entry(path, label.name, split) for label in classes for path in _images_below(label)]


def _list_folders(root: Path) -> list[Entry]:
    folders = [path for path in _children(root) if path.is_dir() and any(_images_below(path))]
    splits = {folder: SPLIT_SPELLINGS.get(folder.name.lower()) for folder in folders}
    # `train` is also a fine name for a class, so it is a split only if it holds class folders.
    if not any(split == "train" and _list_classes(folder, split) for folder, split in splits.items()):
        return _list_classes(root, None)
    entries = []
    for folder, split in splits.items():
        if split is None:
            if not any(splits[other] for other in folders if other.name.lower() != "train"):
                return _list_classes(root, None)
            raise InputError(f"data: '{folder}' stands beside split folders; move it into train, val or test")
        listed = _list_classes(folder, split)
        if not listed:
            raise InputError(f"data: '{folder}' has images but no class folders; sort them by class")
        entries += listed
    return entries


def _list_cub(root: Path) -> list[Entry]:
    files, labels, classes, in_train, boxes = (
        read_index(root / f"{name}.txt")
        for name in ("images", "image_class_labels", "classes", "train_test_split", "bounding_boxes")
    )
    entries = []
    for image, file in files.items():
        try:
            left, top, width, height = map(float, boxes[image].split())
            split = {"1": "train", "0": "test"}[in_train[image]]
            label = classes[labels[image]]
        except (KeyError, ValueError):
            raise InputError(f"data: image {image} lacks a valid class, split or box in '{root}'") from None
        entries.append(Entry(root / "images" / file, label, split, (left, top, left + width, top + height)))
    return entries


def _list_csv(root: Path) -> list[Entry]:
    """mini-ImageNet: train.csv, val.csv and test.csv beside an images folder."""
    entries = []
    for path in _children(root):
        split = SPLIT_SPELLINGS.get(path.stem.lower())
        if split and path.suffix.lower() == ".csv":
            rows = read_columns(path, ("filename", "label"))
            entries += [Entry(root / "images" / file, label, split) for file, label in rows]
    return entries


def _list_awa2(root: Path) -> list[Entry]:
    unseen = {line.strip() for line in read_lines(root / "testclasses.txt")}
    entries = _list_classes(root / "JPEGImages", None)
    return [replace(entry, split="test" if entry.label in unseen else "train") for entry in entries]
