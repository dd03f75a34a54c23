"""How many copies are found, how many distinct images are lost, and in what time.

python benchmarks/copies.py thumbnails PHOTOGRAPHS
python benchmarks/copies.py renderings
python benchmarks/copies.py speed [PHOTOGRAPHS]
"""

import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from refpop.common.progress import silent
from refpop.datasets.inspection import read_files
from refpop.datasets.layouts.files import Entry
from refpop.datasets.scenes import list_scenes

FILTERS = ("NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS")
Save = Callable[[Image.Image, Path], None]


def saver(suffix: str, **options: int) -> Save:
    return lambda image, path: image.save(path.with_suffix(suffix), **options)


SAVERS = {f"JPEG {quality}": saver(".jpg", quality=quality) for quality in (50, 75, 95)}
SAVERS |= {"PNG": saver(".png", compress_level=1), "WebP": saver(".webp")}


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as os.environ["REFPOP_CACHE"]:
        yield Path(folder)


def copies_in(folder: Path) -> dict[str, str]:
    return read_files(folder, [Entry(file, "") for file in sorted(folder.iterdir())], silent)[2]


def photographs(root: str, count: int) -> list[Path]:
    return random.Random(0).sample(sorted(Path(root).rglob("*.jpg")), count)


def thumbnails(root: str) -> None:
    """Of 100 photographs, each with one smaller copy, by the filters in turn."""
    for size, (name, save) in product((100, 160, 256, "half", "same"), SAVERS.items()):
        with scratch() as folder:
            for number, file in enumerate(photographs(root, 100)):
                shutil.copy(file, folder / f"{number}.jpg")
                image, how = Image.open(file), Image.Resampling[FILTERS[number % len(FILTERS)]]
                if size == "half":
                    image = image.resize((image.width // 2, image.height // 2), how)
                elif isinstance(size, int):
                    image.thumbnail((size, size), how)
                save(image, folder / f"{number}_copy")
            # A photograph that is small already can come out with the very same pixels.
            items, _, pairs = read_files(folder, [Entry(file, "") for file in folder.iterdir()], silent)
            wrong = sum(Path(a).stem.split("_")[0] != Path(b).stem.split("_")[0] for a, b in pairs.items())
            found = 200 - len({picture.digest for picture, _, _ in items}) - wrong
            print(f"{size:>5} {name:8} {found} of 100 found, {wrong} wrongly", flush=True)


def shape(
    size: tuple[int, int], kind: str, x: int, y: int, side: int, colour: tuple[int, ...]
) -> Image.Image:
    image = Image.new("RGB", size, (0, 0, 0) if len(set(colour)) == 1 else (110, 110, 110))
    getattr(ImageDraw.Draw(image), kind)((x, y, x + side, y + side), colour)
    return image


def drawings() -> dict[str, list[Image.Image]]:
    kinds, red, white, large = ("rectangle", "ellipse"), (170, 35, 35), (255, 255, 255), (480, 320)
    grid = list(product(kinds, range(10), range(5)))
    moved = [shape(large, kind, 100 + x, 100 + y, 100, red) for kind, x, y in grid]
    return {
        "moved by 1 px": moved,
        "grown by 1 px": [shape(large, kind, 100, 100, 60 + 5 * x + y, red) for kind, x, y in grid],
        "tinted by 6 levels": [
            shape(large, kind, 100, 100, 100, (150 + 6 * x, 35 + 6 * y, 35)) for kind, x, y in grid
        ],
        "sprites of 64 px": [shape((64, 64), kind, 20 + x, 20 + y, 14, white) for kind, x, y in grid],
        "sprites of 28 px": [shape((28, 28), kind, 2 + x, 2 + y, 12, white) for kind, x, y in grid],
        "moved, at mixed sizes": [
            image.resize((480 - 80 * (n % 4), 320 - 160 * (n % 4) // 3)) for n, image in enumerate(moved)
        ],
        "scenes": [scene.open(112) for scene, _ in list_scenes(0)[:400]],
    }


def renderings() -> None:
    for title, images in drawings().items():
        lost = {}
        for name in (*SAVERS, "mixed"):
            with scratch() as folder:
                for number, image in enumerate(images):
                    SAVERS.get(name, [*SAVERS.values()][number % len(SAVERS)])(image, folder / str(number))
                lost[name] = len(copies_in(folder))
        print(f"{title}, {len(images)} of them; lost: {lost}", flush=True)


def speed(root: str | None = None, count: int = 100_000) -> None:
    """Small JPEGs: 10,000 near-alike sprites, 2,000 thumbnails, and crops of photographs or else noise."""
    rng = np.random.default_rng(0)
    sources = [Image.open(file).convert("RGB") for file in photographs(root, 500)] if root else []
    with scratch() as folder:
        sprites = list(product(("rectangle", "ellipse"), range(32), range(32), range(14, 19)))[: count // 10]
        for number, (kind, x, y, side) in enumerate(sprites):
            shape((64, 64), kind, x, y, side, (170, 35, 35)).save(folder / f"sprite{number}.jpg")
        planted = count // 50
        for number in range(count - len(sprites) - planted):
            if sources:
                source = sources[number % len(sources)]
                side = min(source.size) * rng.uniform(0.3, 0.8)
                x, y = (rng.uniform(0, each - side) for each in source.size)
                image = source.resize((64, 64), Image.Resampling.BILINEAR, (x, y, x + side, y + side))
            else:
                image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((64, 64))
            image.save(folder / f"{number}.jpg", quality=90)
            if number < planted:
                Image.open(folder / f"{number}.jpg").resize((40, 40)).save(folder / f"{number}_copy.jpg")
        del sources
        for load in ("cold", "warm"):
            start = time.process_time()
            pairs = copies_in(folder)
            seconds = time.process_time() - start
            found = sum(copy == kept.replace(".", "_copy.") for copy, kept in pairs.items())
            print(f"{load}: {seconds:.0f} s of CPU; {found} of {planted} found, {len(pairs) - found} others")


if __name__ == "__main__":
    {"thumbnails": thumbnails, "renderings": renderings, "speed": speed}[sys.argv[1]](*sys.argv[2:])
