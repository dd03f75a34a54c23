"""Small folders and files in the layouts that people's data comes in."""

import json
import zlib

import numpy as np
from PIL import Image

CLASSES = ["ant", "cat", "fox"]


def put(root, *names):
    """A different picture under each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(
            256, size=(12, 12, 3), dtype=np.uint8
        )
        Image.fromarray(pixels).save(root / name)
    return root


def put_mask(root, name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    pixels, number = np.zeros((24, 24), np.uint8), zlib.crc32(name.encode())
    pixels[number % 11 :, number % 13 :] = 1 + number % 255
    Image.fromarray(pixels).save(root / name)


def put_classes(root, *folders, count=5):
    return put(root, *(f"{f}/{name}/{n}.png" for f in folders for name in CLASSES for n in range(count)))


def animals(first=0, count=5):
    """Names that start with their class."""
    return [(f"{name}{n}", name) for name in CLASSES for n in range(first, first + count)]


def write(root, name, lines):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text("".join(f"{line}\n" for line in lines))
    return root


def table_beside(root, header="filename,label", row="{0}.png,{1}", folder="", table="labels.csv"):
    put(root, *(f"{folder}{image}.png" for image, _ in animals()))
    return write(root, table, [header] * bool(header) + [row.format(*animal) for animal in animals()])


def kaggle(root):
    table_beside(root, "id,breed", "{0},{1}", "train/")
    put(root, *(f"test/{n}.png" for n in range(4)))
    return write(root, "sample_submission.csv", ["id,breed", *(f"{n},ant" for n in range(4))])


def hugging_face(root):
    for split, first in (("train", 0), ("test", 5)):
        put(root, *(f"data/{split}/{image}.png" for image, _ in animals(first)))
        rows = [
            {"file_name": f"{image}.png", "text": f"a {image}", "label": name}
            for image, name in animals(first)
        ]
        write(root, f"data/{split}/metadata.jsonl", map(json.dumps, rows))
    return root


def tiny_imagenet(root):
    put(root, *(f"train/{name}/images/{image}.png" for image, name in animals()))
    put(
        root,
        *(f"val/images/{image}.png" for image, _ in animals(5, 2)),
        "test/images/0.png",
        "test/images/1.png",
    )
    return write(
        root, "val/val_annotations.txt", (f"{i}.png\t{name}\t0\t0\t9\t9" for i, name in animals(5, 2))
    )


def with_masks(root, image="images/{}.png", mask="masks/{}.png"):
    for name, _ in animals():
        put(root, image.format(name))
        put_mask(root, mask.format(name))
    return root


def save(root, **arrays):
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


Y = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 7)).astype(np.float32)
PIXELS = np.random.default_rng(0).integers(256, size=(60, 8, 10, 3), dtype=np.uint8)
