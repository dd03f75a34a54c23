"""Assign images to train, val and test."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.imageset import SPLITS, Indices
from refpop.datasets.tables import words

SplitBy = Literal["auto", "image", "class"]
Assignment = NDArray[np.str_]  # [N], each a split's name, or "" where none is given

# Each a share of what is still in train. 100 classes become 64 / 16 / 20, as in mini-ImageNet.
HELD_OUT_SHARES = {"test": 0.2, "val": 0.195}
PROBE_SHARE = 0.1
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), "test"),
}


def split_in(name: str) -> str | None:
    """The split that a name such as `training_set`, `seg_test` or `val2017` speaks of."""
    found = {SPLIT_SPELLINGS.get(word.removesuffix("set").removesuffix("data")) for word in words(name)}
    splits = found - {None}
    return "train" if splits == {"train", "val"} else splits.pop() if len(splits) == 1 else None


def splits_named(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that has one. Between `train` and `test`, `eval` is for validation."""
    named = {name: split for name in names if (split := split_in(name))}
    evals = [name for name, split in named.items() if split == "test" and "eval" in name.lower()]
    if "val" not in named.values() and len(evals) < list(named.values()).count("test"):
        named |= dict.fromkeys(evals, "val")
    return named


def split_images(
    labels: Indices, given: Assignment, by: SplitBy, rng: np.random.Generator
) -> tuple[dict[str, Indices], Indices]:
    """The three splits and the probe. A given split is kept, unless it is not the kind asked for."""
    training = labels[given == "train"]
    held_out = labels[(given == "val") | (given == "test")]
    given_by: SplitBy = "class" if held_out.size and not np.isin(held_out, training).any() else "image"
    by = given_by if by == "auto" else by
    assigned = np.where((given == "") | (by != given_by), "train", given)
    if by == "class" and given_by != by and np.unique(labels).size < 4:
        raise InputError(
            f"data.split: a split by class needs 4 classes, and there are {np.unique(labels).size}"
        )

    hold_out = _hold_out_classes if by == "class" else _hold_out_images
    for split, share in HELD_OUT_SHARES.items():
        if split not in assigned:
            assigned[hold_out(labels, assigned == "train", share, rng)] = split

    seen = np.isin(labels, labels[assigned == "train"])
    probe = np.flatnonzero(seen & (assigned == "test"))
    if probe.size == 0:
        probe = _hold_out_images(labels, assigned == "train", PROBE_SHARE, rng)
        assigned[probe] = "probe"
    return {split: np.flatnonzero(assigned == split) for split in SPLITS}, probe


def _hold_out_images(
    labels: Indices, available: NDArray[np.bool_], share: float, rng: np.random.Generator
) -> Indices:
    """A share of each class: at least one image, but never its last."""
    chosen: list[int] = []
    for label in np.unique(labels[available]):
        members = rng.permutation(np.flatnonzero(available & (labels == label)))
        chosen += members[: min(max(1, round(share * members.size)), members.size - 1)].tolist()
    return np.array(sorted(chosen), dtype=np.int64)


def _hold_out_classes(
    labels: Indices, available: NDArray[np.bool_], share: float, rng: np.random.Generator
) -> Indices:
    classes = rng.permutation(np.unique(labels[available]))
    return np.flatnonzero(available & np.isin(labels, classes[: max(1, round(share * classes.size))]))
