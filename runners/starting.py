"""A run with agents from other runs: what they have seen stays out of its test."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refpop.common.errors import InputError
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_rng
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import SPLITS, ImageSet, Indices, Picture
from refpop.datasets.inspection import copies_among
from refpop.datasets.scenes import Scene
from refpop.runners.config.looking import reopen_images
from refpop.runners.config.schema import Config
from refpop.runners.config.sources import Source
from refpop.runners.store.folder import read_json

Seen = dict[str, str | None]  # by digest, an image's file if it has one
UNSEEN, VALIDATED, TRAINED = range(3)
LEVELS = {"val": VALIDATED, "train": TRAINED}


def apart_from_sources(
    config: Config, images: ImageSet, track: Track = silent
) -> tuple[ImageSet, dict[str, Any]]:
    """The images with their new splits, and what `run.json` records of the sources."""
    sources = {name: Source(keys.start_from) for name, keys in config.population if keys.start_from}
    if not sources:
        return images, {}
    for name, keys in config.population:
        if name in sources:
            _check(sources[name], images)
            sources[name].check(config, keys)
    seen: dict[str, Seen] = {"val": {}, "train": {}}
    levels, out_of_reach = np.full(len(images), UNSEEN), 0
    for source in {source.start.run: source for source in sources.values()}.values():
        theirs = _images_of(source, config, track)
        for split, known in _seen_by(source, theirs).items():
            files = known_files(known, images)
            copies = copies_among(images.pictures, files, track) | _same_rows(images, theirs, known)
            copies |= {number for number, picture in enumerate(images.pictures) if picture.digest in known}
            levels[sorted(copies)] = levels[sorted(copies)].clip(LEVELS[split])
            seen[split] |= known | dict(_noted(images.pictures[copy]) for copy in sorted(copies))
            out_of_reach += len(known) - len(files) if theirs is None or any(known.values()) else 0
    apart = _resplit(images, levels, derive_rng(config.seed, "start_from"))
    moved = {split: len(np.setdiff1d(images.splits[split], apart.splits[split])) for split in SPLITS[1:]}
    sizes = ", ".join(f"{len(apart.splits[split]):,} {split}" for split in SPLITS)
    lines = [
        f"Seen in an earlier run: {moved['test']:,} images moved out of test, and {moved['val']:,} out of "
        f"val; the splits are now {sizes}"
    ]
    if out_of_reach:
        lines += [
            f"{out_of_reach:,} images of earlier runs are out of reach, so only exact copies were found"
        ]
    origins = {name: each.start.model_dump() | {"classes": each.classes} for name, each in sources.items()}
    recorded = {"started_from": origins, "seen_before": seen, "moved": moved}
    return replace(apart, account=[*images.account, *lines]), recorded


def known_files(seen: Mapping[str, str | None], at_hand: ImageSet) -> list[Picture]:
    """Those of the images seen that can still be opened."""
    found: dict[str, Picture] = {
        digest: Photograph(Path(file), file, digest)
        for digest, file in seen.items()
        if file and Path(file).is_file()
    }
    return list((found | {each.digest: each for each in at_hand.pictures if each.digest in seen}).values())


def _check(source: Source, images: ImageSet) -> None:
    sees_images = source.folder.weights(f"encoder-{source.number}").exists()
    if sees_images == bool(images.arrays):
        kind = "images" if sees_images else "precomputed features"
        raise InputError(f"start_from: '{source.start.agent}' learned from {kind}; give {kind} as the data")


def _noted(picture: Picture) -> tuple[str, str | None]:
    return picture.digest, str(picture.path) if isinstance(picture, Photograph) else None


def _images_of(source: Source, config: Config, track: Track) -> ImageSet | None:
    """Where they were, or else where this run's are."""
    for path in dict.fromkeys((source.config.data.path, config.data.path)):
        there = source.config.model_copy(
            update={"data": source.config.data.model_copy(update={"path": path})}
        )
        with suppress(InputError):
            return reopen_images(there, read_json(source.folder.manifest), track)
    return None


def _seen_by(source: Source, images: ImageSet | None) -> dict[str, Seen]:
    manifest, seen = read_json(source.folder.manifest), {}
    # Format 1 recorded only its test, so without its images, all others count as trained on.
    splits = {"val": [], "train": set(range(manifest["images"])) - set(manifest["test"])} | manifest
    for split in LEVELS:
        own: Seen = (
            dict(_noted(images.pictures[image]) for image in images.splits[split])
            if images
            else dict.fromkeys(manifest["digests"][image] for image in splits[split])
        )
        seen[split] = manifest.get("seen_before", {}).get(split, {}) | own
    return seen


def _same_rows(ours: ImageSet, theirs: ImageSet | None, known: Seen) -> set[int]:
    """A row's digest covers every array of its file, so it changes when one is added or renamed."""
    if not theirs:
        return set()
    seen, same = np.array([picture.digest in known for picture in theirs.pictures]), set()
    for array in theirs.arrays.values():
        rows = [hash(row.tobytes()) for row in array]
        # An array whose rows repeat, such as one of attributes, tells no items apart.
        if 2 * len(told := set(rows)) > len(rows):
            told = {row for row, was_seen in zip(rows, seen, strict=True) if was_seen}
            for other in ours.arrays.values():
                same |= {number for number, row in enumerate(other) if hash(row.tobytes()) in told}
    return same


def _resplit(images: ImageSet, levels: Indices, rng: np.random.Generator) -> ImageSet:
    """What was seen goes to train, and as much that was not takes its place."""
    place = np.full(len(images), "", "<U5")
    for split in SPLITS:
        place[images.splits[split]] = split
    groups = _groups(images)
    worst = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(worst, groups, levels)
    for split, most, donors in (("test", UNSEEN, ["train", "val"]), ("val", VALIDATED, ["train"])):
        barred = worst[groups] > most
        free = np.bincount(groups, ~barred & np.isin(place, donors), len(worst))
        if not free.any() and barred[place == split].all():
            # Every class has been seen in part, so its other images are all that is left.
            place[(place == split) & (levels > most)] = ""
        else:
            place[(place == split) & barred] = "train"
            wanted = len(images.splits[split]) - (place == split).sum()
            offered = rng.permutation(np.flatnonzero(free))
            taken = offered[free[offered].cumsum() - free[offered] < wanted]
            place[np.isin(groups, taken)] = split
        if split not in place:
            raise InputError(
                f"start_from: the earlier runs have seen every image that could be in the {split} split; "
                "give data with more images"
            )
    splits = {split: np.flatnonzero(place == split) for split in SPLITS}
    usable = np.isin(images.labels, images.labels[splits["train"]]) & (levels < TRAINED)
    probe = np.flatnonzero(usable & (place == "test"))
    return replace(
        images, splits=splits, probe=probe if probe.size else np.flatnonzero(usable & (place == ""))
    )


def _groups(images: ImageSet) -> Indices:
    """What must stay in one split: a class if the split is by class, or a combination of the scenes."""
    if not np.isin(images.labels[images.splits["test"]], images.training_classes).any():
        return images.labels
    names: Sequence[str] = [
        f"{each.size} {each.texture} {each.label}" if isinstance(each, Scene) else each.digest
        for each in images.pictures
    ]
    return np.unique(names, return_inverse=True)[1]
