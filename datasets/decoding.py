"""Image files to RGB pixels, as a viewer would show them.

With `format_1`, files of more than eight bits get the pixels and digests that runs saved in format 1 were
trained on. Other files are the same either way.
"""

import hashlib
import re
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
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
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]$")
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
    shown = _as_shown(*_read(path, at_least if box is None else None, format_1), format_1)
    return shown if box is None else shown.crop(clip_box(box, shown.size))


@cache
def readable_formats() -> tuple[str, ...]:
    Image.init()
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _read(path: Path, at_least: int | None, format_1: bool) -> tuple[Image.Image, NDArray[Any] | None]:
    """The upright image, and its values if they have more than eight bits."""
    with _open(path) as image:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        deep_colour = not format_1 and any(DEEP_COLOUR.match(_raw_mode(tile.args)) for tile in image.tile)
        ImageOps.exif_transpose(image, in_place=True)
    if deep_colour:
        return image, (256 * np.asarray(image).astype(np.uint16) + _low_bytes(path))[..., :3]
    return image, np.asarray(image) if image.mode.startswith(("I", "F")) else None


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(path: Path) -> NDArray[np.uint8]:
    """Of 16-bit colour Pillow keeps each high byte. Told the opposite byte order, it keeps the low one."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with _open(path) as image:
        for number, tile in enumerate(image.tile):
            mode = _raw_mode(tile.args)
            mode = mode[:-1] + opposite[mode[-1]]
            image.tile[number] = tile._replace(
                args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            )
        ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _open(path: Path) -> ImageFile.ImageFile:
    image = Image.open(path, formats=readable_formats())
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _as_shown(image: Image.Image, deep: NDArray[Any] | None, format_1: bool) -> Image.Image:
    if deep is not None:  # Pillow's own conversion clips at 255
        levels = (to_eight_bits_in_format_1 if format_1 else to_eight_bits)(deep)
        if image.mode == "RGBA":
            levels = np.dstack([levels, np.asarray(image)[..., 3]])
        image = Image.fromarray(levels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def clip_box(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(edge) for edge in box)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
    if left >= right or top >= bottom:
        raise ValueError("its bounding box lies outside it")
    return left, top, right, bottom


def _digest(shown: Image.Image, deep: NDArray[Any] | None, box: Box | None) -> str:
    """Deep images that differ can be shown alike, so they are told apart by their own values."""
    left, top, right, bottom = region = clip_box(box or (0, 0, *shown.size), shown.size)
    if deep is None:
        pixels = (shown.crop(region) if box else shown).tobytes()
    else:
        pixels = deep[top:bottom, left:right].astype("<f8").tobytes()
    return hashlib.sha256(f"{(right - left, bottom - top)}".encode() + pixels).hexdigest()[:32]


def inspect(path: Path, box: Box | None = None, format_1: bool = False) -> Finding:
    try:
        stored, deep = _read(path, None, format_1)
        whole = _as_shown(stored, deep, format_1)
        # Copies are told by the whole photograph, since each may come with a slightly different box.
        sketch = whole.resize((SKETCH, SKETCH), Image.Resampling.BOX) if format_1 else resize(whole, SKETCH)
        digest = _digest(whole, None if format_1 else deep, box)
        coding = _coding(stored) if deep is None else DEEP
        return Finding("", digest, whole.size, coding, path.stat().st_size, sketch.tobytes())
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
    return image.format if image.format in LOSSY else LOSSLESS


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
