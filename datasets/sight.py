"""Limits on what an agent can see. Each takes one uint8 image [H, W, 3] to another."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Pixels = NDArray[np.uint8]  # [..., H, W, 3]


def colour_blind(image: Pixels) -> Pixels:
    """Grey at the brightest channel's level. Luminance would still tell yellow from blue."""
    return np.repeat(image.max(-1, keepdims=True), 3, -1)


def blurred(image: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(len(image) / 8)))


def colour_only(image: Pixels) -> Pixels:
    """One flat colour: the image's mean, with each pixel counted by how vivid it is, at full brightness."""
    vividness = np.ptp(image, axis=-1, keepdims=True).astype(np.float32) ** 2 + 1e-6
    colour = (image * vividness).sum((0, 1)) + 1e-9
    return np.broadcast_to((255 * colour / colour.max()).astype(np.uint8), image.shape)


def shifted(image: Pixels) -> Pixels:
    """Rolled by a random offset, which hides where things are."""
    # Random from image to image, but the same whenever one image is seen.
    offset = np.random.default_rng(zlib.crc32(image.tobytes())).integers(len(image), size=2)
    return np.roll(image, offset.tolist(), (0, 1))


LIMITS: dict[str, Callable[[Pixels], Pixels]] = {
    limit.__name__: limit for limit in (colour_blind, blurred, colour_only, shifted)
}


def limit_sight(batch: Pixels, limits: Sequence[str]) -> Pixels:
    for name in limits:
        batch = np.stack([LIMITS[name](image) for image in batch])
    return batch
