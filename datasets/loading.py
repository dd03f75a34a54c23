"""From a path, or from nothing, to an ImageSet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_rng
from refpop.datasets.arrays import ARRAY_SUFFIXES, Row, list_rows
from refpop.datasets.imageset import UNLABELLED, ImageSet
from refpop.datasets.inspection import Item, rank, read_files
from refpop.datasets.layouts import list_images
from refpop.datasets.scenes import ATTRIBUTES, list_scenes
from refpop.datasets.splits import SplitBy, split_images


def load_images(
    path: str | Path | None = None,
    *,
    max_classes: int | None = None,
    split: SplitBy = "auto",
    seed: int = 0,
    track: Track = silent,
) -> ImageSet:
    """The images or features at `path`, or the drawn scenes. `seed` picks the classes and the splits."""
    if path is None:
        scenes = list_scenes(seed)
        chosen = _choose_classes([scene.label for scene, _ in scenes], max_classes, seed)
        scenes = [(scene, given) for scene, given in scenes if scene.label in chosen]
        return replace(
            _assemble([(scene, scene.label, given) for scene, given in scenes], split, seed),
            drawn=True,
            attributes=np.array([scene.attributes for scene, _ in scenes], dtype=np.float32),
            attribute_names=[f"{factor}: {value}" for factor, value in ATTRIBUTES],
        )
    root = Path(path).expanduser().absolute()
    if root.is_file() and root.suffix.lower() in ARRAY_SUFFIXES:
        rows = list_rows(root)
        chosen = _choose_classes([label for _, label, _ in rows], max_classes, seed)
        images = _without_copies([row for row in rows if row[1] in chosen], split, seed)
        values = [cast(Row, row).values for row in images.pictures]
        return replace(images, arrays={name: np.stack([row[name] for row in values]) for name in values[0]})
    entries = list_images(root)
    chosen = _choose_classes([entry.label for entry in entries if not entry.fault], max_classes, seed)
    entries = [entry for entry in entries if entry.fault or entry.label in chosen]
    listed, skipped, copies = read_files(root, entries, track)
    images = _without_copies(listed, split, seed)
    return replace(images, skipped_files=skipped, duplicate_files={**images.duplicate_files, **copies})


def _choose_classes(labels: Sequence[str], most: int | None, seed: int) -> set[str]:
    names = sorted(set(labels))
    return {names[index] for index in derive_rng(seed, "classes").permutation(len(names))[:most]}


def _without_copies(listed: Sequence[Item], split: SplitBy, seed: int) -> ImageSet:
    kept: dict[str, Item] = {}
    duplicates = {}
    # Of several copies the first is kept, so a test image that is also trained on leaves the test split.
    for item in sorted(listed, key=rank):
        if (first := kept.setdefault(item[0].digest, item)) is not item:
            duplicates[item[0].name] = first[0].name
    # Ordered by content, so that renaming files changes nothing.
    ordered = sorted(kept.values(), key=lambda item: (item[1], item[0].digest))
    return replace(_assemble(ordered, split, seed), duplicate_files=duplicates)


def _assemble(listed: Sequence[Item], split: SplitBy, seed: int) -> ImageSet:
    pictures, names, given = zip(*listed, strict=True)
    class_names, labels = np.unique(names, return_inverse=True)
    splits, probe = split_images(labels, np.array(given), split, derive_rng(seed, "splits"))
    return ImageSet(pictures, labels, class_names.tolist(), splits, probe, labelled=UNLABELLED not in names)
