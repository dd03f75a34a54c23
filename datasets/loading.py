"""From a path, or from nothing, to an ImageSet."""

import json
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from refpop.datasets.arrays import ARRAY_SUFFIXES, Row, list_rows
from refpop.datasets.cache import cached, hash_file
from refpop.datasets.copies import near_copies
from refpop.datasets.cores import cores
from refpop.datasets.decoding import Finding, Photograph, inspect
from refpop.datasets.errors import InputError
from refpop.datasets.imageset import SPLITS, UNLABELLED, ImageSet, Picture
from refpop.datasets.layouts import Entry, list_images
from refpop.datasets.progress import Track, silent
from refpop.datasets.scenes import ATTRIBUTES, list_scenes
from refpop.datasets.seeds import derive_rng
from refpop.datasets.splits import SplitBy, split_images

Item = tuple[Picture, str, str]  # with its class, and any split that it was given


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
    listed, skipped, copies = _read_files(root, entries, track)
    images = _without_copies(listed, split, seed)
    return replace(images, skipped_files=skipped, duplicate_files={**images.duplicate_files, **copies})


def _choose_classes(labels: Sequence[str], most: int | None, seed: int) -> set[str]:
    names = sorted(set(labels))
    return {names[index] for index in derive_rng(seed, "classes").permutation(len(names))[:most]}


def _read_files(
    root: Path, entries: list[Entry], track: Track
) -> tuple[list[Item], dict[str, str], dict[str, str]]:
    """The usable images; why each other file is not; and each near copy, with the file that stands for it."""
    items: list[tuple[Item, Finding]] = []
    skipped = {}
    for entry, found in zip(entries, _inspect_all(entries, track), strict=True):
        name = Path(os.path.relpath(entry.path, root)).as_posix()
        if fault := entry.fault or found.fault:
            skipped[name] = fault
        else:
            photograph = Photograph(entry.path, name, found.digest, entry.box)
            items.append(((photograph, entry.label, entry.split or ""), found))
    if not items:
        example = "".join(f"; {name}: {fault}" for name, fault in list(skipped.items())[:1])
        raise InputError(f"data: none of the {len(entries)} images listed in '{root}' can be read{example}")
    # Of near copies the one in train is kept, or else the finest.
    ranked = sorted(
        items, key=lambda pair: (_rank(pair[0]), -pair[1].pixels, -pair[1].file_size, pair[1].digest)
    )
    first = {pair[1].digest: pair for pair in reversed(ranked)}
    distinct = [pair for pair in ranked if first[pair[1].digest] is pair]
    pairs = near_copies([found for _, found in distinct])
    kept_for = {distinct[copy][1].digest: distinct[original][0][0].name for copy, original in pairs.items()}
    copies = {item[0].name: kept_for[found.digest] for item, found in items if found.digest in kept_for}
    return [item for item, found in items if found.digest not in kept_for], skipped, copies


def _rank(item: Item) -> int:
    return SPLITS.index(item[2] or "train")


def _without_copies(listed: Sequence[Item], split: SplitBy, seed: int) -> ImageSet:
    kept: dict[str, Item] = {}
    duplicates = {}
    # Of several copies the first is kept, so a test image that is also trained on leaves the test split.
    for item in sorted(listed, key=_rank):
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


def _inspect_all(entries: list[Entry], track: Track) -> list[Finding]:
    """Files are decoded once; later, only hashed."""

    def look(entry: Entry) -> Finding:
        return Finding() if entry.fault else inspect(entry.path, entry.box)

    with ThreadPoolExecutor(cores()) as threads:
        contents = list(track(threads.map(_content_key, entries), len(entries), "Reading files"))

        def build(folder: Path) -> None:
            with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a file is in its finding
                findings = list(track(threads.map(look, entries), len(entries), "Checking images"))
            (folder / "findings.json").write_text(json.dumps(findings))

        folder = cached("images", contents, build)
    return [Finding(*found) for found in json.loads((folder / "findings.json").read_text())]


def _content_key(entry: Entry) -> object:
    try:
        return entry.fault or (hash_file(entry.path), entry.box)
    except OSError as error:
        return error.strerror
