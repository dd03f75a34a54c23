"""Folders as people keep them."""

import shutil
import struct
import zlib

import numpy as np
import pytest
from helpers import quick_keys, write_folder
from PIL import Image

from refpop.common.errors import InputError
from refpop.datasets.decoding import decode
from refpop.datasets.loading import load_images
from refpop.runners.api import check, evaluate, train

SMALL = {"data": {"views": 2}, "vision": {"backbone": "small", "image_size": 32}}


def landscape(seed, size=(300, 200)):
    """Smooth, like a photograph."""
    blocks = np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpeg", "CMYK"),
        ("a.jpg", "L"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
        ("a.png", "LA"),
        ("a.webp", "RGBA"),
        ("a.BMP", "P"),
        ("a.tiff", "CMYK"),
        ("a.tif", "RGB"),
    ],
)
def test_formats_and_modes_show_the_same_picture(tmp_path, name, mode):
    image = landscape(0).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / name, quality=95) if "tif" not in name else image.save(tmp_path / name)
    wanted = landscape(0).convert("L" if mode[0] == "L" else "RGB").convert("RGB")
    assert np.abs(np.asarray(decode(tmp_path / name), int) - wanted).mean() < 8


def test_how_a_folder_is_wrapped_linked_or_saved_changes_nothing(photos, tmp_path):
    inner = tmp_path / "my phötos" / "download"
    inner.mkdir(parents=True)
    (inner / "green").symlink_to(photos / "green")
    for name, suffix in (("red", ".TIFF"), ("yellow", ".bmp"), ("cyan", ".webp")):
        (inner / name / ".ipynb_checkpoints").mkdir(parents=True)
        for file in (photos / name).iterdir():
            Image.open(file).save(inner / name / f"写真 {file.stem}{suffix}", lossless=True)
    shutil.copy(photos / "green/0.png", inner / "red/.ipynb_checkpoints")
    (inner / "red" / "camera.NEF").touch()
    (inner / "docs").mkdir()
    (inner / "docs" / "LICENCE.txt").touch()
    images = load_images(inner.parent)
    assert images.fingerprint == load_images(photos).fingerprint
    assert images.skipped_files == {"download/red/camera.NEF": ".NEF files are not read; save it as JPEG"}


def test_resized_and_recompressed_copies_are_left_out(tmp_path):
    for seed in range(40):
        folder = tmp_path / ("train" if seed < 30 else "test") / "ab"[seed % 2]
        folder.mkdir(parents=True, exist_ok=True)
        landscape(seed).save(folder / f"{seed}.png")
    clean = load_images(tmp_path)
    landscape(0).save(tmp_path / "test/a/mailed.jpg", quality=70)
    landscape(1).resize((150, 100)).save(tmp_path / "test/b/thumbnail.png")
    images = load_images(tmp_path)
    assert (images.fingerprint, len(images)) == (clean.fingerprint, 40)
    assert images.duplicate_files == {
        "test/a/mailed.jpg": "train/a/0.png",
        "test/b/thumbnail.png": "train/b/1.png",
    }


def test_a_copy_with_another_bounding_box_is_still_a_copy(cub):
    trained, tested = cub / "images/cyan/0.png", cub / "images/cyan/7.png"
    landscape(0).save(trained)
    landscape(0).save(tested, "JPEG")
    boxes = (cub / "bounding_boxes.txt").read_text().splitlines()
    (cub / "bounding_boxes.txt").write_text("\n".join(["1 60 40 150 100", *boxes[1:]]))
    assert load_images(cub).duplicate_files == {"images/cyan/7.png": "images/cyan/0.png"}


def test_an_image_past_the_limit_is_skipped_unread_and_a_tiny_one_is_kept(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    Image.new("RGB", (1, 1), "red").save(data / "red/dot.png")
    png = (data / "red/dot.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    (data / "red/vast.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    images = load_images(data)
    assert (len(images), images.skipped_files) == (
        81,
        {"red/vast.png": "it has more than the limit of 250,000,000 pixels"},
    )


@pytest.mark.slow
def test_very_unequal_classes_train(tmp_path):
    data = write_folder(tmp_path / "data", 1, 90)
    for name, count in (("one", 1), ("two", 2), ("few", 9)):
        (data / name).mkdir()
        for number in range(count):
            landscape(100 * count + number).save(data / name / f"{number}.jpg")
    agents = [{"encoder": kind} for kind in ("protopnet", "concept_whitening")]
    results = train(quick_keys(**SMALL, agents=agents), data=data, out=tmp_path / "run", quiet=True).results
    assert results["test"]["accuracy"] > results["test"]["controls"]["class_naming"] + 0.1


def test_too_few_images_give_the_numbers(tmp_path):
    with pytest.raises(InputError, match="the 2 images of the val split"):
        check(quick_keys(**SMALL), data=write_folder(tmp_path, 2, 7))


def test_a_flat_folder_works_with_every_encoder_and_the_results_say_how(photos, tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for file in photos.glob("*/*"):
        shutil.copy(file, flat / f"{file.parent.name}{file.name}")
    agents = [{"encoder": kind} for kind in ("convnet", "protopnet", "concept_whitening")]
    keys = quick_keys(**SMALL, agents=agents)
    run = train(keys, {"data.clusters": 4, "precision": "bf16"}, data=flat, out=tmp_path / "run", quiet=True)
    assert run.results["classes"].startswith("4 clusters, found by k-means")
    test = run.results["test"]
    assert test["accuracy"] > test["controls"]["class_naming"]
    assert min(pair["accuracy"] for pair in test["pairs"]) > 2 * run.results["chance"]
    assert evaluate(run)["pairs"] == run.results["test"]["pairs"]
