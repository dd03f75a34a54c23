"""Images of nothing, for the control of Bouchacourt and Baroni (2018)."""

from dataclasses import dataclass, replace

import numpy as np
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
        .normal(array.mean(0), array.std(0), (count, array.shape[1]))
        .astype(np.float32)
        for name, array in images.arrays.items()
    }
    return replace(ImageSet.unsorted(pictures), drawn=True, arrays=arrays)
