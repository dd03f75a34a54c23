"""Image files to RGB pixels, as a viewer would show them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from refpop.common.errors import InputError

Box = tuple[float, float, float, float]  # left, top, right, bottom
IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
# Whatever a file's suffix says, only these are tried: some of Pillow's other readers start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
LOSSY = ("JPEG", "MPO", "WEBP", "GIF", "AVIF")
MAX_PIXELS = 250_000_000
SKETCH = 16

# Pillow's own limit is below what a phone can take.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Finding(NamedTuple):
    """What one look at a file shows."""

    fault: str = ""  # why it cannot be used
    digest: str = ""  # of its pixels
    sketch: str = ""  # a tiny RGB copy, in hex
    pixels: int = 0
    lossy: bool = False
    file_size: int = 0


def decode(path: Path, box: Box | None = None, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, cropped to `box`. A large JPEG may come back smaller, down to `at_least` pixels."""
    with _open(path) as image:
        if at_least and box is None:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
    return _as_shown(image, box)


def _open(path: Path) -> Image.Image:
    Image.init()
    image = Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _as_shown(image: Image.Image, box: Box | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255.
        values = np.nan_to_num(np.asarray(image))
        if image.mode == "F" and values.max() <= 1:
            values = np.rint(255 * values)
        elif image.mode.startswith("I;16") or values.max() > 255:
            values = values // 256
        image = Image.fromarray(values.clip(0, 255).astype(np.uint8))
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


def inspect(path: Path, box: Box | None = None) -> Finding:
    try:
        with _open(path) as file:
            lossy = file.format in LOSSY
        whole = decode(path)
        # Copies are told by the whole photograph, since each may come with a slightly different box.
        sketch = whole.resize((SKETCH, SKETCH), Image.Resampling.BOX).tobytes().hex()
        digest = pixel_digest(whole.crop(clip_box(box, whole.size)) if box else whole)
        return Finding("", digest, sketch, whole.width * whole.height, lossy, path.stat().st_size)
    except UnidentifiedImageError:
        return Finding("not an image")
    except Image.DecompressionBombError:
        return Finding(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    except MemoryError:
        raise
    except Exception as error:  # each decoder fails in its own way
        return Finding(getattr(error, "strerror", None) or str(error) or "damaged")


def resize(image: Image.Image, size: int) -> Image.Image:
    """Squash to a square, so that nothing at the edges is lost."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Photograph:
    path: Path
    name: str
    digest: str
    box: Box | None = None

    @classmethod
    def at(cls, path: Path) -> "Photograph":
        """One file on its own."""
        if (found := inspect(path)).fault:
            raise InputError(f"cannot read '{path}': {found.fault}")
        return cls(path, path.name, found.digest)

    def open(self, size: int) -> Image.Image:
        return resize(decode(self.path, self.box, at_least=2 * size), size)
