"""Image files to RGB pixels, as a viewer would show them.

With `format_1`, files of more than eight bits get the pixels and digests that runs saved in format 1 were
trained on. Other files are the same either way.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import get_sampling

from refpop.common.errors import InputError
from refpop.datasets.depth import to_eight_bits, to_eight_bits_in_format_1

Box = tuple[float, float, float, float]  # left, top, right, bottom
HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = HEIC_SUFFIXES.union(
    (".jfif", ".jpe", ".jpeg", ".jpg"),
    (".pbm", ".pgm", ".pnm", ".ppm"),
    (".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"),
)
# Whatever a file's suffix says, only these are tried: some of Pillow's other readers start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "HEIF")
LOSSY = ("JPEG", "MPO", "WEBP", "GIF", "AVIF", "HEIF")
LOSSLESS, DEEP = "lossless", "deep"
MAX_PIXELS = 250_000_000
SKETCH = 16

# Pillow's own limit is below what a phone can take.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Finding(NamedTuple):
    """What one look at a file shows."""

    fault: str = ""  # why it cannot be used
    digest: str = ""  # of its pixels
    size: tuple[int, int] = (0, 0)
    coding: str = ""  # LOSSLESS, DEEP, or a lossy format; after JPEG, its subsampling and its tables
    file_size: int = 0
    sketch: bytes = bytes(3 * SKETCH**2)  # a tiny RGB copy

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def lossy(self) -> bool:
        return self.coding not in (LOSSLESS, DEEP)


def decode(
    path: Path, box: Box | None = None, at_least: int | None = None, format_1: bool = False
) -> Image.Image:
    """Upright 8-bit RGB, cropped to `box`. A large JPEG may come back smaller, down to `at_least` pixels."""
    return _as_shown(_upright(path, at_least if box is None else None), box, format_1)


@cache
def readable_formats() -> tuple[str, ...]:
    Image.init()
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _upright(path: Path, at_least: int | None = None) -> Image.Image:
    with _open(path) as image:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _open(path: Path) -> Image.Image:
    image = Image.open(path, formats=readable_formats())
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _as_shown(image: Image.Image, box: Box | None, format_1: bool) -> Image.Image:
    if _is_deep(image):  # Pillow's own conversion clips at 255
        image = Image.fromarray((to_eight_bits_in_format_1 if format_1 else to_eight_bits)(np.asarray(image)))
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


def inspect(path: Path, box: Box | None = None, format_1: bool = False) -> Finding:
    try:
        stored = _upright(path)
        whole = _as_shown(stored, None, format_1)
        # Copies are told by the whole photograph, since each may come with a slightly different box.
        sketch = whole.resize((SKETCH, SKETCH), Image.Resampling.BOX) if format_1 else resize(whole, SKETCH)
        # Deep images that differ can be shown alike, so they are told apart by their own values.
        exact = stored if _is_deep(stored) and not format_1 else whole
        digest = pixel_digest(exact.crop(clip_box(box, whole.size)) if box else exact)
        return Finding("", digest, whole.size, _coding(stored), path.stat().st_size, sketch.tobytes())
    except UnidentifiedImageError:
        if path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in readable_formats():
            return Finding('HEIC files need an extra: pip install "refpop[heic]"')
        return Finding("not an image")
    except Image.DecompressionBombError:
        return Finding(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    except MemoryError:
        raise
    except Exception as error:  # each decoder fails in its own way
        return Finding(getattr(error, "strerror", None) or str(error) or "damaged")


def _coding(image: Image.Image) -> str:
    if tables := list(getattr(image, "quantization", {}).values()):
        steps = bytes(min(step, 255) for step in (*tables[0], *tables[-1]))
        return f"JPEG {get_sampling(image)} {steps.hex()}"
    if image.format in LOSSY:
        return image.format
    return DEEP if _is_deep(image) else LOSSLESS


def resize(image: Image.Image, size: int) -> Image.Image:
    """Squash to a square, so that nothing at the edges is lost."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Photograph:
    path: Path
    name: str
    digest: str
    box: Box | None = None
    format_1: bool = False

    @classmethod
    def at(cls, path: Path, format_1: bool = False) -> "Photograph":
        """One file on its own."""
        if (found := inspect(path, None, format_1)).fault:
            raise InputError(f"cannot read '{path}': {found.fault}")
        return cls(path, path.name, found.digest, None, format_1)

    def open(self, size: int) -> Image.Image:
        return resize(decode(self.path, self.box, 2 * size, self.format_1), size)
