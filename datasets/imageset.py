"""The one shape that every source of images takes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.datasets.cache import hash_of

Indices = NDArray[np.int64]
SPLITS = ("train", "val", "test")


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

    def __len__(self) -> int:
        return len(self.pictures)

    @cached_property
    def training_classes(self) -> Indices:
        return np.unique(self.labels[self.splits["train"]])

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
