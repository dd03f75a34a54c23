"""Public image sets that come with index files of their own."""

from dataclasses import replace
from pathlib import Path

from refpop.common.errors import InputError
from refpop.datasets.layouts.files import Entry, Listing, files_below, is_picture
from refpop.datasets.layouts.folders import in_classes
from refpop.datasets.tables import read_index, read_lines


def list_public(root: Path) -> Listing | None:
    if folder := cub_folder(root):
        return Listing("CUB-200-2011, cropped to its boxes", _list_cub(folder), "train_test_split.txt")
    if folder := awa2_folder(root):
        return Listing("Animals with Attributes 2", _list_awa2(folder), "testclasses.txt")
    return None


def cub_folder(root: Path) -> Path | None:
    return _folder_with(root, "CUB_200_2011", "images.txt", "image_class_labels.txt")


def awa2_folder(root: Path) -> Path | None:
    return _folder_with(root, "Animals_with_Attributes2", "predicates.txt", "JPEGImages")


def _folder_with(root: Path, unpacked: str, *names: str) -> Path | None:
    """Users may name an archive's own folder, or the one that they unpacked it in."""
    return next((f for f in (root, root / unpacked) if all((f / name).exists() for name in names)), None)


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


def _list_awa2(root: Path) -> list[Entry]:
    unseen = {line.strip() for line in read_lines(root / "testclasses.txt")}
    images = root / "JPEGImages"
    entries = in_classes(images, [file for file in files_below(images) if is_picture(file[-1])], 0)
    return [replace(entry, split="test" if entry.label in unseen else "train") for entry in entries]
