"""Which images an env plays with. Features that a run learned bring that run's split, so nothing leaks."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import SPLITS, ImageSet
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
    if (left := len(images.splits[split])) < offered:
        cause = (
            f"{offered - left} of the {offered} images of the {split} split are in another split of a run "
            "whose features or agent you gave"
        )
        if left < needed:
            raise InputError(f"split: {cause}, which leaves too few; use runs with one split, or other data")
        warnings.warn(f"{cause}, and are left out", stacklevel=2)
    return images


def refuse_seen(observations: object, images: ImageSet, split: str) -> None:
    """For a player that joins held-out games which are already fixed."""
    run = images_behind(observations)
    if run is None or run is images or split == "train":
        return
    if seen := np.isin(_splits_in(run, images)[images.splits[split]], SPLITS[: SPLITS.index(split)]).sum():
        raise InputError(
            f"partner: its run learned from {seen} of these {len(images.splits[split])} {split} images; "
            "use runs with one split, or play them in an env, which leaves those images out"
        )


def _starting_images(data: Data, runs: list[ImageSet]) -> ImageSet:
    if isinstance(data, ImageSet):
        return data
    if data is None and runs:
        if any((_splits_in(run, runs[0]) == "").all() for run in runs[1:]):
            raise InputError(
                "data: the two roles' runs have no image in common; say which images to play with"
            )
        return runs[0]
    images = load_images(data)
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


def _splits_in(run: ImageSet, images: ImageSet) -> NDArray[np.str_]:
    """[N]: the run's split of each image, `probe` if it has the image in none, or "" if it lacks it."""
    split_of = np.full(len(run), "probe")
    for name, members in run.splits.items():
        split_of[members] = name
    if run.pictures is images.pictures:
        return split_of
    by_digest = dict(zip((picture.digest for picture in run.pictures), split_of.tolist(), strict=True))
    return np.array([by_digest.get(picture.digest, "") for picture in images.pictures])
