"""The one shape that every source of images takes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.common.cache import hash_of

Indices = NDArray[np.int64]
SPLITS = ("train", "val", "test")
UNLABELLED = "(unlabelled)"


class Picture(Protocol):
    """One image, not yet decoded."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str:
        """Differs whenever the pixels do."""

    def open(self, size: int) -> Image.Image:
        """The image in RGB, resized to `size` by `size`."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Distinct images by index, with labels and splits.

    `splits` maps `train`, `val` and `test` to disjoint indices. `probe` holds images of the training
    classes that nothing is trained on; encoders are scored on them.
    """

    pictures: Sequence[Picture]
    labels: Indices
    class_names: Sequence[str]
    splits: Mapping[str, Indices]
    probe: Indices
    drawn: bool = False
    attributes: NDArray[np.float32] | None = None  # [N, A], in 0..1, or NaN where unknown
    attribute_names: Sequence[str] = ()
    skipped_files: Mapping[str, str] = field(default_factory=dict)  # name -> why it is unreadable
    duplicate_files: Mapping[str, str] = field(default_factory=dict)  # name -> the copy that was kept
    labelled: bool = True  # if not, all are of one class
    arrays: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)  # features in place of pixels
    account: Sequence[str] = ()  # what was read and what was passed over, in lines for the screen

    @classmethod
    def unsorted(cls, pictures: Sequence[Picture]) -> "ImageSet":
        """Images to look at, with no classes and none to train on."""
        none, everything = np.arange(0), np.arange(len(pictures))
        splits = {"train": none, "val": none, "test": everything}
        return cls(pictures, 0 * everything, [UNLABELLED], splits, none, labelled=False)

    def __len__(self) -> int:
        return len(self.pictures)

    def for_testing(self, chosen: Indices) -> "ImageSet":
        """Just these images, all in the test split."""
        return replace(
            self.unsorted([self.pictures[image] for image in chosen]),
            labels=self.labels[chosen],
            class_names=self.class_names,
            drawn=self.drawn,
            labelled=self.labelled,
            arrays={name: array[chosen] for name, array in self.arrays.items()},
        )

    @cached_property
    def training_classes(self) -> Indices:
        return np.unique(self.labels[self.splits["train"]])

    @cached_property
    def factors(self) -> Indices | None:
        """[N, F]: of each group of attributes, named like `group: value`, the one that an image has most.

        An attribute in no group is a factor of its own, which an image has or has not.
        """
        if self.attributes is None:
            return None
        blocks = attribute_groups(np.nan_to_num(self.attributes), self.attribute_names)
        return np.stack(
            [b.argmax(1) if b.shape[1] > 1 else (b[:, 0] > 0.5).astype(np.int64) for b in blocks], 1
        )

    @cached_property
    def pixel_fingerprint(self) -> str:
        """A hash of the pixels, and of which are trained on."""
        return hash_of([picture.digest for picture in self.pictures], self.splits["train"].tolist())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels, the labels and the splits. Names and paths play no part."""
        # The scenes' attributes follow from their pixels.
        labelled = (
            []
            if self.drawn or self.attributes is None
            else [hashlib.sha256(self.attributes.tobytes()).hexdigest()]
        )
        return hash_of(
            [picture.digest for picture in self.pictures],
            self.labels.tolist(),
            [self.splits[split].tolist() for split in SPLITS],
            *labelled,
        )


def attribute_groups(attributes: NDArray[np.float32], names: Sequence[str]) -> list[NDArray[np.float32]]:
    """The columns of each group named like `group: value`. Any other column is a group of its own."""
    groups = np.array([name.partition(":")[0] for name in names])
    return [attributes[:, groups == group] for group in dict.fromkeys(groups)]
