"""Recognise how a folder of images is laid out, and list what is in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from refpop.common.errors import InputError
from refpop.datasets.decoding import IMAGE_SUFFIXES, Box
from refpop.datasets.imageset import UNLABELLED
from refpop.datasets.tables import plain, read_columns, read_index, read_lines

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
LITTER = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
OUR_FILES = ("run.json", "study.json", "evaluation.json", "newcomer.json")
# Pictures that users should be told about, where other files are just passed over.
UNREAD_SUFFIXES = frozenset(
    {".arw", ".avif", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jfif", ".jxl", ".nef", ".pgm", ".ppm"}
)


@dataclass(frozen=True)
class Entry:
    """One listed file. `split` is set when the layout itself assigns one."""

    path: Path
    label: str
    split: str | None = None
    box: Box | None = None
    fault: str = ""  # why it is left out unread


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
        raise InputError(f"data: found no images in '{root}'; give a folder of JPEG, PNG or similar files")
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
    return sorted(path for path in folder.iterdir() if not (path.name.startswith(".") or path.name in LITTER))


def _images_below(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    # A symlink may loop, and our own runs have pictures in them.
    if real in ancestors or any((folder / name).is_file() for name in OUR_FILES):
        return
    for path in _children(folder):
        if path.is_dir():
            yield from _images_below(path, ancestors | {real})
        elif _is_picture(path):
            yield path


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | UNREAD_SUFFIXES and not path.is_dir()


def _entry(path: Path, label: str, split: str | None) -> Entry:
    unread = path.suffix.lower() in UNREAD_SUFFIXES
    return Entry(
        path, label, split, fault=f"{path.suffix} files are not read; save it as JPEG" if unread else ""
    )


def _in_class_folders(folder: Path, split: str | None) -> list[Entry]:
    classes = [path for path in _children(folder) if path.is_dir()]
    return [_entry(path, label.name, split) for label in classes for path in _images_below(label)]


def _loose(folder: Path) -> list[Entry]:
    fault = "it is in no class folder"
    return [Entry(path, "", fault=fault) for path in _children(folder) if _is_picture(path)]


def _list_classes(folder: Path, split: str | None) -> list[Entry]:
    listed = _in_class_folders(folder, split)
    return listed and listed + _loose(folder)


def _list_folders(root: Path) -> list[Entry]:
    folders = [path for path in _children(root) if path.is_dir() and any(_images_below(path))]
    splits = {folder: SPLIT_SPELLINGS.get(folder.name.lower()) for folder in folders}
    # `train` is also a fine name for a class, so it is a split only if it holds class folders.
    if not any(split == "train" and _list_classes(folder, split) for folder, split in splits.items()):
        if len(folders) == 1 and not _loose(root) and not folders[0].is_symlink():  # as archives unpack
            return list_images(folders[0])
        if len(folders) < 2:
            return [_entry(path, UNLABELLED, None) for path in _images_below(root)]
        if all(splits.values()):
            return [_entry(path, UNLABELLED, splits[f]) for f in folders for path in _images_below(f)]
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
    return _spelt_alike(entries) + _loose(root)


def _spelt_alike(entries: list[Entry]) -> list[Entry]:
    """`test/Cat` is the class `train/cat`, and not one that training never saw."""
    trained = {entry.label for entry in entries if entry.split == "train"}
    spelling = {plain(label): label for label in sorted(trained)}
    return [
        entry
        if entry.label in trained
        else replace(entry, label=spelling.get(plain(entry.label), entry.label))
        for entry in entries
    ]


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
    spelling = {plain(entry.label): entry.label for entry in reversed(entries)}
    return [replace(entry, label=spelling[plain(entry.label)]) for entry in entries]


def _list_awa2(root: Path) -> list[Entry]:
    unseen = {line.strip() for line in read_lines(root / "testclasses.txt")}
    entries = _list_classes(root / "JPEGImages", None)
    return [replace(entry, split="test" if entry.label in unseen else "train") for entry in entries]
