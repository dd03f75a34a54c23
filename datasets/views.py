"""Views: every image as it is, then augmented copies of the training images."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.common.cores import cores
from refpop.common.seeds import derive_rng
from refpop.datasets.imageset import ImageSet, Indices
from refpop.datasets.sight import Pixels, limit_sight

FILL = (124, 116, 104)  # ImageNet's mean colour
# Small sets are augmented up to about this many training views, and to at most ten of each image.
WANTED_VIEWS = 1400
IMAGES_PER_BATCH = 64


@dataclass(frozen=True, eq=False)
class Views:
    """The rows of every activation and feature table.

    Row i is image i, unaugmented. After the last image come `per_image - 1` augmented rows for each
    training image.
    """

    images: ImageSet
    per_image: int
    decoder: Literal["pillow", "dali"] = "pillow"
    gpu: int | None = None  # that DALI runs on
    sight: tuple[str, ...] = ()

    @classmethod
    def of(cls, images: ImageSet, per_image: int | None = None) -> "Views":
        return cls(images, per_image or min(10, math.ceil(WANTED_VIEWS / len(images.splits["train"]))))

    def __len__(self) -> int:
        return len(self.image_of_row)

    @property
    def key(self) -> object:
        key = self.images.pixel_fingerprint, self.per_image, *self.sight
        return key if self.decoder == "pillow" else (*key, self.decoder, self.gpu is None)

    @cached_property
    def image_of_row(self) -> Indices:
        augmented = np.repeat(self.images.splits["train"], self.per_image - 1)
        return np.concatenate([np.arange(len(self.images)), augmented])

    @cached_property
    def rows_of_image(self) -> Indices:
        """[N, per_image]. An image that is not trained on repeats its one row."""
        rows = np.repeat(np.arange(len(self.images))[:, None], self.per_image, axis=1)
        train = self.images.splits["train"]
        rows[train, 1:] = np.arange(len(self.images), len(self)).reshape(len(train), self.per_image - 1)
        return rows

    @cached_property
    def training_rows(self) -> Indices:
        return self.rows_of_image[self.images.splits["train"]].ravel()

    def warp(self, row: int, size: int) -> NDArray[np.float64]:
        """The 3x3 map from a row's pixel positions to those of its image."""
        if row < len(self.images):
            return np.eye(3)
        view = (row - len(self.images)) % (self.per_image - 1)
        digest = self.images.pictures[self.image_of_row[row]].digest
        return random_warp(size, derive_rng(view, digest))

    def pixels(self, size: int) -> Iterator[Pixels]:
        """All rows in order, in batches."""
        return (limit_sight(batch, self.sight) for batch in self._decoded(size))

    def _decoded(self, size: int) -> Iterator[Pixels]:
        batches = (
            range(len(self))[start : start + IMAGES_PER_BATCH]
            for start in range(0, len(self), IMAGES_PER_BATCH)
        )
        if self.decoder == "dali":
            from refpop.datasets.dali import DaliRenderer  # an optional extra

            render = DaliRenderer(size, FILL, IMAGES_PER_BATCH, self.gpu)
            for rows in batches:
                photographs: Any = [self.images.pictures[image] for image in self.image_of_row[rows]]
                yield render(photographs, [self.warp(row, size) for row in rows])
            return
        with ThreadPoolExecutor(1 if self.images.drawn else cores()) as threads:
            for rows in batches:
                # An image's augmented rows lie together, and a large file takes long to decode.
                groups = [list(group) for _, group in itertools.groupby(rows, self.image_of_row.__getitem__)]
                rendered = threads.map(lambda group: self._render(group, size), groups)
                yield np.stack([pixels for group in rendered for pixels in group])

    def _render(self, rows: list[int], size: int) -> list[Pixels]:
        image = self.images.pictures[self.image_of_row[rows[0]]].open(size)
        return [self._view(image, row, size) for row in rows]

    def _view(self, image: Image.Image, row: int, size: int) -> Pixels:
        if row >= len(self.images):
            warp = self.warp(row, size).ravel()[:8].tolist()
            image = image.transform(
                image.size, Image.Transform.PERSPECTIVE, warp, Image.Resampling.BILINEAR, fillcolor=FILL
            )
        return np.asarray(image)


def random_warp(size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Flip, rotate, shear and skew about the centre, zooming in a little to keep the corners filled."""
    angle, shear = np.radians(rng.uniform(-15, 15)), np.tan(np.radians(rng.uniform(-10, 10)))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    warp = np.eye(3)
    warp[:2, :2] = rng.uniform(0.8, 1) * rotation @ [[rng.choice([-1, 1]), shear], [0, 1]]
    warp[2, :2] = rng.uniform(-0.2, 0.2, 2) / size
    from_centre = np.array([[1, 0, size / 2], [0, 1, size / 2], [0, 0, 1]])
    warp = from_centre @ warp @ np.linalg.inv(from_centre)
    return np.asarray(warp / warp[2, 2])
