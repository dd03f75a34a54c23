"""Whether resizing and compression explain every difference between two images."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.datasets.decoding import DEEP, LOSSLESS, Finding, decode

File = tuple[Path, Finding]
Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Region = tuple[int, int, int, int]  # left, top, right, bottom
Shrink = Callable[[Region], Image.Image]  # any region of an image at a smaller size
Filter = Image.Resampling

BLOCK = 8
UNIT = 2 * BLOCK  # JPEG's grid, on which regions start
GLANCE = 2 * UNIT
STRIP = 32 * BLOCK
# Beyond what compression does to it, a block may differ by so many levels of 255 and a share of its contrast.
TIMES_COMPRESSION, LEVELS, SHARE_AT_ONE_SIZE, SHARE_RESIZED = 1.1, 1.2, 0.08, 0.12
# An unknown filter or an earlier compression leaves a faint grain all over, and more in the worst block.
FAINT, TIMES_GRAIN, MOST_MISFIT = 1.15, 3, 3.0
LEAST_GRAIN, COARSER = 0.4, 4
STAND_IN_QUALITY = 50  # of the JPEG that stands for another lossy format
YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)


def is_made_from(copy: File, source: File, suspect: tuple[float, float], strict: bool) -> bool:
    """Make the copy again from the source, in each usual way, and compare block by block.

    `suspect`, in shares of the width and the height, is where to look first. If `strict`, no misfit is put
    down to an unknown history.
    """
    (path, ours), (_, theirs) = copy, source
    coding, share = ours.coding, SHARE_AT_ONE_SIZE if ours.size == theirs.size else SHARE_RESIZED
    width, height = size = min(ours.size[0], theirs.size[0]), min(ours.size[1], theirs.size[1])
    seen = np.asarray(decode(path).resize(size, Filter.BICUBIC))
    ways, bar = list(_ways_to_shrink(source, size)), MOST_MISFIT
    x, y = suspect[0] * width, suspect[1] * height
    while ways:
        if min(size) >= GLANCE:
            # One glance at all of them together rules most out, and with that most pairs.
            left, top = _glance_start(x, width), _glance_start(y, height)
            made = np.vstack(
                [np.asarray(shrink((left, top, left + GLANCE, top + GLANCE))) for shrink in ways]
            )
            glanced = np.tile(seen[top : top + GLANCE, left : left + GLANCE], (len(ways), 1, 1))
            worst = _misfits(glanced, made, coding, share)[0].reshape(len(ways), -1).max(1)
            if not (ways := [ways[way] for way in worst.argsort(kind="stable") if worst[way] <= bar]):
                break
        misfits, grains = _misfits(seen, np.asarray(ways.pop(0)((0, 0, *size))), coding, share)
        typical, grain = np.quantile([misfits, grains], 0.75, axis=(1, 2))
        leeway = 0 if strict else TIMES_GRAIN * grain
        if misfits.max() <= (min(1 + leeway, MOST_MISFIT) if typical <= FAINT else 1):
            return True
        row, column = divmod(int(misfits.argmax()), misfits.shape[1])
        x, y, bar = (column + 0.5) * BLOCK, (row + 0.5) * BLOCK, min(1.5 + leeway, MOST_MISFIT)
    return False


def share_an_original(one: File, other: File) -> bool:
    """Whether two files of one size differ by a faint grain all over, and by nothing coarser."""
    if min(one[1].size) < COARSER * GLANCE:
        return False
    fine = decode(one[0]), decode(other[0])
    ours, theirs = (np.asarray(image.reduce(COARSER)) for image in fine)
    if _misfits(ours, theirs, LOSSLESS, SHARE_AT_ONE_SIZE)[0].max() > 1:
        return False
    grains = _misfits(np.asarray(fine[0]), np.asarray(fine[1]), one[1].coding, SHARE_AT_ONE_SIZE)[1]
    return bool(LEAST_GRAIN <= np.median(grains) <= FAINT)


def _glance_start(middle: float, side: int) -> int:
    return UNIT * min(max(round(middle / UNIT) - 1, 0), (side - GLANCE) // UNIT)


def _ways_to_shrink(source: File, size: tuple[int, int]) -> Iterator[Shrink]:
    path, found = source
    image = decode(path)
    if image.size == size:
        yield image.crop
        return
    across, down = image.width / size[0], image.height / size[1]

    def filtered(how: Filter, reduced: Image.Image, factor: int, region: Region) -> Image.Image:
        left, top, right, bottom = region
        x, y = across / factor, down / factor
        box = left * x, top * y, min(right * x, reduced.width), min(bottom * y, reduced.height)
        return reduced.resize((right - left, bottom - top), how, box)

    def every_filter(reduced: Image.Image, factor: int) -> Iterator[Shrink]:
        for how in (Filter.BICUBIC, Filter.LANCZOS, Filter.BILINEAR, Filter.HAMMING, Filter.BOX):
            yield partial(filtered, how, reduced, factor)
        # Whole, since a region's rounding could pick other pixels.
        yield filtered(Filter.NEAREST, reduced, factor, (0, 0, *size)).crop

    def unsmoothed(region: Region) -> Image.Image:
        """As OpenCV does by default."""
        left, top, right, bottom = region
        box = left * across, top * down, right * across, bottom * down
        return image.transform((right - left, bottom - top), Image.Transform.EXTENT, box, Filter.BILINEAR)

    # Thumbnails are often reduced by a whole factor first: by the JPEG decoder, then by averaging.
    starts = [(1, image)]
    for at_least in {2 * max(size), 2 * min(size)}:
        if found.coding.startswith("JPEG") and 2 * at_least <= min(image.size):
            draft = decode(path, at_least=at_least)
            starts.append((round(image.width / draft.width), draft))
    for factor, start in sorted(dict(starts).items()):
        yield from every_filter(start, factor)
        if (more := int(min(across, down) / factor / 2 + 0.02)) > 1:
            yield from every_filter(start.reduce(more), factor * more)
    yield unsmoothed


def _misfits(seen: Pixels, made: Pixels, coding: str, share: float) -> Floats:
    """[2, rows, columns]: each block's unexplained difference over what is allowed, and the grain in it."""
    compressed, strips = _compressed(made, coding), []
    for top in range(0, len(seen), STRIP):
        ours, theirs, lossy = _blocks(
            np.stack([each[top : top + STRIP] for each in (seen, made, compressed)])
        )
        difference, loss = ours - theirs, TIMES_COMPRESSION**2 * _power(lossy - theirs)
        # An even offset is no grain, and a stand-in's loss is only a guess.
        grain = _power(_centred(difference)) - coding.startswith("JPEG") * loss
        unexplained = np.sqrt(np.maximum([_power(difference) - loss, grain], 0))
        strips.append((unexplained / (LEVELS + share * np.sqrt(_power(_centred(theirs))))).max(1))
    return np.concatenate(strips, 1)


def _power(blocks: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i", blocks, blocks) / BLOCK**2)


def _centred(blocks: Floats) -> Floats:
    return np.asarray(blocks - blocks.mean(-1, keepdims=True))


def _compressed(pixels: Pixels, coding: str) -> Pixels:
    if coding in (LOSSLESS, DEEP):
        return pixels
    file = io.BytesIO()
    if coding.startswith("JPEG"):
        _, subsampling, steps = coding.split()
        tables = np.frombuffer(bytes.fromhex(steps), np.uint8).reshape(2, -1).tolist()
        Image.fromarray(pixels).save(file, "JPEG", qtables=tables, subsampling=int(subsampling))
    else:
        Image.fromarray(pixels).save(file, "JPEG", quality=STAND_IN_QUALITY)
    return np.asarray(Image.open(file, formats=["JPEG"]))


def _blocks(images: Pixels) -> Floats:
    """[images, 3, rows, columns, 64]: brightness and the two axes of colour."""
    count, height, width, _ = images.shape
    if height % BLOCK or width % BLOCK:
        images = np.pad(images, ((0, 0), (0, -height % BLOCK), (0, -width % BLOCK), (0, 0)), "symmetric")
    rows, columns = images.shape[1] // BLOCK, images.shape[2] // BLOCK
    blocks = images.reshape(count, rows, BLOCK, columns, BLOCK, 3).transpose(0, 5, 1, 3, 2, 4)
    planes = YCBCR @ blocks.astype(np.float32, order="C").reshape(count, 3, -1)
    return planes.reshape(count, 3, rows, columns, BLOCK**2)
