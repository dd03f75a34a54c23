"""Image files to RGB pixels, as a viewer would show them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

Box = tuple[float, float, float, float]  # left, top, right, bottom
IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def decode(path: Path, box: Box | None = None, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, cropped to `box`. A large JPEG may come back smaller, down to `at_least` pixels."""
    with Image.open(path) as file:
        if at_least and box is None:
            file.draft(None, (at_least, at_least))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if box is not None:
        image = image.crop(clip_box(box, image.size))
    return image if image.mode == "RGB" else image.convert("RGB")


def clip_box(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(edge) for edge in box)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
    if left >= right or top >= bottom:
        raise ValueError("its bounding box lies outside it")
    return left, top, right, bottom


def pixel_digest(image: Image.Image) -> str:
    return hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()[:32]


def resize(image: Image.Image, size: int) -> Image.Image:
    """Squash to a square, so that nothing at the edges is lost."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Photograph:
    path: Path
    name: str
    digest: str
    box: Box | None = None

    def open(self, size: int) -> Image.Image:
        return resize(decode(self.path, self.box, at_least=2 * size), size)
