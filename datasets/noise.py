"""Images of nothing, for the control of Bouchacourt and Baroni (2018)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.common.cache import hash_of
from refpop.common.seeds import derive_rng
from refpop.datasets.imageset import ImageSet


@dataclass(frozen=True)
class Noise:
    name: str
    digest: str

    def open(self, size: int) -> Image.Image:
        return Image.fromarray(derive_rng(0, self.name).integers(256, size=(size, size, 3), dtype=np.uint8))


def noise_like(images: ImageSet, count: int) -> ImageSet:
    """Uniform pixels or, in place of precomputed features, Gaussian ones of their mean and spread."""
    source = images.pixel_fingerprint if images.arrays else ""
    pictures = [Noise(f"noise {number}", hash_of("noise", number, source)) for number in range(count)]
    arrays = {
        name: derive_rng(0, name)
        .normal(array.mean(0), _spread(array), (count, array.shape[1]))
        .astype(np.float32)
        for name, array in images.arrays.items()
    }
    return replace(ImageSet.unsorted(pictures), drawn=True, arrays=arrays)


def _spread(array: NDArray[np.float32]) -> NDArray[np.float32]:
    """A few columns at a time, since `std` copies what it is given."""
    return np.concatenate([block.std(0) for block in np.array_split(array, array.shape[1] // 64 + 1, axis=1)])
