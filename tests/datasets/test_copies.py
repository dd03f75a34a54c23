"""Near copies are found, and images that merely look alike are kept."""

import os
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from refpop.common.progress import silent
from refpop.datasets.copies import search
from refpop.datasets.copies.neighbours import nearest
from refpop.datasets.decoding import Photograph
from refpop.datasets.inspection import copies_among, read_files
from refpop.datasets.layouts.files import Entry
from refpop.datasets.loading import load_images
from refpop.datasets.scenes import Scene

FILTERS = [Image.Resampling[name] for name in ("NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS")]


def textured(seed, size=(450, 410)):
    """Detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size) for n in (4, 20, 150)]
    return Image.fromarray(np.mean(layers, 0).astype(np.uint8))


def drawn(size, x=0, side=0, red=170, kind="ellipse"):
    image, third = Image.new("RGB", size, (110, 110, 110)), size[1] // 3
    box = third + x, third, 2 * third + x + side, 2 * third + side
    getattr(ImageDraw.Draw(image), kind)(box, (red, 35, 35))
    return image


def save_smaller(source, size, how, path, **options):
    with Image.open(source) as image:
        if size == "half":
            image.resize((image.width // 2, image.height // 2), how).save(path, **options)
        else:
            image.thumbnail((size, size), how)
            image.save(path, **options)


def copies_in(folder, **options):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    splits = [file.parent.name if file.parent != folder else None for file in files]
    entries = [Entry(file, "", split) for file, split in zip(files, splits, strict=True)]
    return read_files(folder, entries, silent, **options)[2]


@pytest.mark.parametrize(("size", "suffix"), [(100, "jpg"), (160, "png"), (256, "webp"), ("half", "jpg")])
def test_thumbnails_are_found_whatever_their_filter(tmp_path, size, suffix):
    for n, how in enumerate(FILTERS):
        textured(n).save(tmp_path / f"{n}.jpg", quality=90)
        save_smaller(tmp_path / f"{n}.jpg", size, how, tmp_path / f"{n}_small.{suffix}")
    assert copies_in(tmp_path) == {f"{n}_small.{suffix}": f"{n}.jpg" for n in range(len(FILTERS))}
    assert copies_in(tmp_path, copies=False) == {}


@pytest.mark.parametrize("size", [(240, 160), (28, 28)])
@pytest.mark.parametrize("qualities", [[75], [60, 75, 95]])
def test_renderings_that_differ_by_a_pixel_or_a_tint_are_kept(tmp_path, size, qualities):
    for n, changes in enumerate(product(range(3), range(2), (170, 185), ("ellipse", "rectangle"))):
        drawn(size, *changes).save(tmp_path / f"{n}.jpg", quality=qualities[n % len(qualities)])
    assert copies_in(tmp_path) == {}


def test_among_near_alike_renderings_a_thumbnail_goes_with_its_own(tmp_path):
    for x in range(8):
        drawn((240, 160), x).save(tmp_path / f"{x}.jpg")
    save_smaller(tmp_path / "3.jpg", "half", None, tmp_path / "copy.jpg")
    drawn((240, 160), 9).resize((120, 80)).save(tmp_path / "no_copy.jpg")
    assert copies_in(tmp_path) == {"copy.jpg": "3.jpg"}


@pytest.mark.parametrize(("moved", "copies"), [(0, 1), (1, 0)])
def test_a_faint_grain_alone_does_not_tell_two_files_apart(tmp_path, moved, copies):
    for n in range(2):
        grain = np.random.default_rng(n).normal(0, 0.8, (320, 480, 1))
        pixels = np.rint(np.asarray(drawn((480, 320), n * moved)) + grain).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{n}.jpg", quality=98)
    assert len(copies_in(tmp_path)) == copies


def test_the_copy_in_train_is_kept_even_if_it_is_the_smallest(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
    textured(0).save(tmp_path / "test/a.png")
    save_smaller(tmp_path / "test/a.png", 256, FILTERS[-1], tmp_path / "test/b.jpg")
    save_smaller(tmp_path / "test/a.png", 100, FILTERS[-1], tmp_path / "train/c.jpg")
    assert copies_in(tmp_path) == {"test/a.png": "train/c.jpg", "test/b.jpg": "train/c.jpg"}


def test_every_copy_names_a_file_that_was_kept(tmp_path):
    for n in range(6):
        textured(n, (64, 64)).save(tmp_path / f"{n}.png")
    for name in ("same.bmp", "lossy.jpg", "lossy_too.jpg"):
        textured(5, (64, 64)).save(tmp_path / name)
    assert load_images(tmp_path).duplicate_files == dict.fromkeys(
        ("same.bmp", "lossy.jpg", "lossy_too.jpg"), "5.png"
    )


def test_a_second_load_compares_nothing(tmp_path, monkeypatch):
    textured(7).save(tmp_path / "a.png")
    textured(7).save(tmp_path / "b.jpg")
    first = copies_in(tmp_path)
    monkeypatch.delattr(search, "is_made_from")
    assert copies_in(tmp_path) == first == {"b.jpg": "a.png"}


def test_format_1_leaves_out_what_its_runs_left_out(tmp_path):
    for x in (0, 1):
        drawn((480, 320), x).save(tmp_path / f"{x}.jpg", quality=90)
    assert (len(copies_in(tmp_path, format_1=True)), len(copies_in(tmp_path))) == (1, 0)


def test_known_images_are_recognised_when_saved_again_shrunk_or_enlarged(tmp_path):
    textured(0).save(known := tmp_path / "known.jpg")
    textured(1).save(tmp_path / "new.jpg")
    shutil.copy(tmp_path / "new.jpg", tmp_path / "new_too.jpg")
    with Image.open(known) as image:
        image.save(tmp_path / "again.jpg")
        image.save(tmp_path / "finer.jpg", quality=95)
        image.save(tmp_path / "same.png")
        image.resize((100, 100)).save(tmp_path / "small.jpg")
        image.resize((600, 600)).save(tmp_path / "large.jpg", quality=90)
    names = ["new.jpg", "new_too.jpg", "again.jpg", "finer.jpg", "same.png", "small.jpg", "large.jpg"]
    scenes = [Scene("star", "red", "large", "solid", "top left", take) for take in (0, 1)]
    offered = [*(Photograph.at(tmp_path / name) for name in names), *scenes]
    cropped = Photograph(known, "known.jpg", "the digest of a crop", (5, 5, 200, 200))
    assert copies_among(offered, [cropped, scenes[1]]) == {2, 3, 4, 5, 6, 8}


def test_the_forest_finds_close_pairs_among_thousands():
    rng = np.random.default_rng(0)
    originals = rng.integers(100, 140, (1500, 768))
    sketches = np.vstack([originals, originals + rng.integers(-2, 3, originals.shape)]).astype(np.uint8)
    found = nearest(sketches, 3, 10, np.greater)
    assert found[:1500] == [[]] * 1500
    assert sum(others == [original] for original, others in enumerate(found[1500:])) >= 1490


@pytest.mark.photographs
@pytest.mark.parametrize("size", [100, 160, 256, "half"])
@pytest.mark.parametrize(("suffix", "options"), [("jpg", {}), ("jpg", {"quality": 90}), ("png", {})])
def test_95_of_100_thumbnails_of_birds_are_found(tmp_path, size, suffix, options):
    birds = sorted(Path(os.environ["REFPOP_CUB"]).rglob("*.jpg"))
    for n, bird in enumerate(np.random.default_rng(1).choice(birds, 100, replace=False)):
        shutil.copy(bird, tmp_path / f"{n}.jpg")
        save_smaller(bird, size, FILTERS[n % len(FILTERS)], tmp_path / f"{n}_small.{suffix}", **options)
    found = copies_in(tmp_path)
    # Of a photograph that is small already, either file may be the one kept.
    pairs = [{f"{n}_small.{suffix}", f"{n}.jpg"} for n in range(100)]
    assert all(set(pair) in pairs for pair in found.items())
    assert len(found) >= 95


@pytest.mark.photographs
def test_the_cowbird_that_cub_holds_twice_is_found():
    [folder] = Path(os.environ["REFPOP_CUB"]).glob("**/images/026.Bronzed_Cowbird")
    assert copies_in(folder) == {"Bronzed_Cowbird_0025_796213.jpg": "Bronzed_Cowbird_0074_24045.jpg"}
