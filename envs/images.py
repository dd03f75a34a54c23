"""Which images an env plays with. Features that a run learned bring that run's split, so nothing leaks."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError, suggest
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import SPLITS, ImageSet
from refpop.datasets.inspection import copies_among
from refpop.datasets.loading import load_images

Data = str | Path | ImageSet | None


def images_behind(observations: object) -> ImageSet | None:
    """The images of the run that learned these observations, if one did."""
    images = getattr(observations, "images", None)
    return images if isinstance(images, ImageSet) else None


def choose_images(data: Data, split: str, observations: Iterable[object], needed: int) -> ImageSet:
    """The images for players with these observations. No split holds an image that a run has in another."""
    if split not in SPLITS:
        raise InputError(f"split: '{split}' is unknown; {suggest(split, SPLITS)}")
    runs = list(dict.fromkeys(run for run in map(images_behind, observations) if run is not None))
    images = _starting_images(data, runs)
    offered = len(images.splits[split])
    for run in runs:
        if run is not images:
            there = _splits_in(run, images)
            agreed = {name: ours[np.isin(there[ours], (name, ""))] for name, ours in images.splits.items()}
            images = replace(images, splits=agreed)
            fresh = np.delete(agreed[split], _learned_from(run, images, split))
            images = replace(images, splits=agreed | {split: fresh})
    if (left := len(images.splits[split])) < offered:
        cause = (
            f"{offered - left} of the {offered} images of the {split} split are in another split of a run "
            "whose features or agent you gave, or are copies of such images"
        )
        if left < needed:
            raise InputError(f"split: {cause}; too few are left, so use runs with one split, or other data")
        warnings.warn(f"{cause}; they are left out", stacklevel=2)
    return images


def refuse_seen(observations: object, images: ImageSet, split: str) -> None:
    """For a player that joins held-out games which are already fixed."""
    run = images_behind(observations)
    if run is not None and run is not images and (seen := len(_learned_from(run, images, split))):
        raise InputError(
            f"partner: its run learned from {seen} of these {len(images.splits[split])} {split} images; "
            "use runs with one split, or play them in an env, which leaves those images out"
        )


def _learned_from(run: ImageSet, images: ImageSet, split: str) -> list[int]:
    """Positions within the split of what the run trained on, for a test also validated on, and of copies."""
    earlier = [run.pictures[image] for name in SPLITS[: SPLITS.index(split)] for image in run.splits[name]]
    return sorted(copies_among([images.pictures[image] for image in images.splits[split]], earlier))


def _starting_images(data: Data, runs: list[ImageSet]) -> ImageSet:
    if isinstance(data, ImageSet):
        return data
    if data is None and runs:
        if any((_splits_in(run, runs[0]) == "").all() for run in runs[1:]):
            raise InputError(
                "data: the two roles' runs have no image in common; say which images to play with"
            )
        return runs[0]
    try:
        images = load_images(data)
    except InputError:
        # A run may have read this folder with the help of keys that the env does not take.
        for run in runs:
            if data is not None and _was_read_from(run, Path(data).expanduser()):
                return run
        raise
    for run in runs:
        there = _splits_in(run, images)
        known = np.count_nonzero(there)
        if known == len(run) == len(images):
            return run
        if known:
            warnings.warn(
                f"{known} of these {len(images)} images belong to a run whose features or agent you gave, "
                "and keep the split that they have there",
                stacklevel=2,
            )
            merged = np.where(there == "", _splits_in(images, images), there)
            return replace(images, splits={name: np.flatnonzero(merged == name) for name in SPLITS})
    return images


def _was_read_from(run: ImageSet, folder: Path) -> bool:
    return all(
        isinstance(picture, Photograph) and (folder / picture.name).resolve() == picture.path.resolve()
        for picture in run.pictures
    )


def _splits_in(run: ImageSet, images: ImageSet) -> NDArray[np.str_]:
    """[N]: the run's split of each image, `probe` if it has the image in none, or "" if it lacks it."""
    split_of = np.full(len(run), "probe")
    for name, members in run.splits.items():
        split_of[members] = name
    if run.pictures is images.pictures:
        return split_of
    by_digest = dict(zip((picture.digest for picture in run.pictures), split_of.tolist(), strict=True))
    return np.array([by_digest.get(picture.digest, "") for picture in images.pictures])
