"""From a path, or from nothing, to an ImageSet."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from refpop.datasets.cache import cached, hash_file
from refpop.datasets.decoding import Photograph, decode, pixel_digest
from refpop.datasets.errors import InputError
from refpop.datasets.imageset import SPLITS, ImageSet, Picture
from refpop.datasets.layouts import Entry, list_images
from refpop.datasets.progress import Track, silent
from refpop.datasets.scenes import ATTRIBUTES, list_scenes
from refpop.datasets.seeds import derive_rng
from refpop.datasets.splits import SplitBy, split_images


def load_images(
    path: str | Path | None = None,
    *,
    max_classes: int | None = None,
    split: SplitBy = "auto",
    seed: int = 0,
    track: Track = silent,
) -> ImageSet:
    """The images under `path`, or the drawn scenes. `seed` picks the classes and the splits."""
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
    entries = list_images(root)
    chosen = _choose_classes([entry.label for entry in entries], max_classes, seed)
    return _load_files(root, [entry for entry in entries if entry.label in chosen], split, seed, track)


def _choose_classes(labels: Sequence[str], most: int | None, seed: int) -> set[str]:
    names = sorted(set(labels))
    return {names[index] for index in derive_rng(seed, "classes").permutation(len(names))[:most]}


def _load_files(root: Path, entries: list[Entry], split: SplitBy, seed: int, track: Track) -> ImageSet:
    # Of several copies the first is kept, so a test image that is also trained on leaves the test split.
    entries = sorted(entries, key=lambda entry: SPLITS.index(entry.split or "train"))
    kept: dict[str, tuple[Picture, str, str]] = {}
    skipped, duplicates = {}, {}
    for entry, (digest, fault) in zip(entries, _inspect_all(entries, track), strict=True):
        name = Path(os.path.relpath(entry.path, root)).as_posix()
        if fault:
            skipped[name] = fault
        elif digest in kept:
            duplicates[name] = kept[digest][0].name
        else:
            kept[digest] = (Photograph(entry.path, name, digest, entry.box), entry.label, entry.split or "")
    if not kept:
        example = "".join(f"; {name}: {fault}" for name, fault in list(skipped.items())[:1])
        raise InputError(f"data: none of the {len(entries)} images listed in '{root}' can be read{example}")
    # Ordered by content, so that renaming files changes nothing.
    listed = sorted(kept.values(), key=lambda item: (item[1], item[0].digest))
    return replace(_assemble(listed, split, seed), skipped_files=skipped, duplicate_files=duplicates)


def _assemble(listed: Sequence[tuple[Picture, str, str]], split: SplitBy, seed: int) -> ImageSet:
    pictures, names, given = zip(*listed, strict=True)
    class_names, labels = np.unique(names, return_inverse=True)
    splits, probe = split_images(labels, np.array(given), split, derive_rng(seed, "splits"))
    return ImageSet(pictures, labels, class_names.tolist(), splits, probe)


def _inspect_all(entries: list[Entry], track: Track) -> list[tuple[str, str]]:
    """Each file's pixel digest, or what is wrong with it. Files are decoded once; later, only hashed."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        contents = list(track(threads.map(_content_key, entries), len(entries), "Reading files"))

        def build(folder: Path) -> None:
            findings = list(track(threads.map(_inspect, entries), len(entries), "Checking images"))
            (folder / "findings.json").write_text(json.dumps(findings))

        folder = cached("images", contents, build)
    return [(digest, fault) for digest, fault in json.loads((folder / "findings.json").read_text())]


def _content_key(entry: Entry) -> object:
    try:
        return hash_file(entry.path), entry.box
    except OSError as error:
        return error.strerror


def _inspect(entry: Entry) -> tuple[str, str]:
    try:
        return pixel_digest(decode(entry.path, entry.box)), ""
    except UnidentifiedImageError:
        return "", "not an image"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return "", getattr(error, "strerror", None) or str(error)
