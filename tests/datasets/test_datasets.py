import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import write_folder
from PIL import Image

from refpop.common.cache import cached
from refpop.common.errors import InputError
from refpop.datasets.decoding import decode
from refpop.datasets.imageset import SPLITS
from refpop.datasets.loading import load_images
from refpop.datasets.splits import split_images
from refpop.datasets.views import Views


def sizes(images):
    return [len(images.splits[split]) for split in SPLITS]


def names(images, split):
    return {images.pictures[index].name for index in images.splits[split]}


def test_scenes_hold_out_combinations_but_no_single_attribute():
    images = load_images()
    seen = []
    for split in SPLITS:
        scenes = [images.pictures[index] for index in images.splits[split]]
        seen.append({(scene.shape, scene.colour, scene.size, scene.texture) for scene in scenes})
        assert images.attributes[images.splits[split]].any(0).all()
    assert len(set.union(*seen)) == sum(map(len, seen)) == 5 * 6 * 3 * 4


def test_scene_attributes_describe_the_pixels():
    images = load_images()
    areas = {"small": [], "large": []}
    for index in range(0, len(images), 37):
        has = {
            name
            for name, value in zip(images.attribute_names, images.attributes[index], strict=True)
            if value
        }
        pixels = np.asarray(images.pictures[index].open(48))
        rows, columns = np.nonzero(pixels.max(-1) > 90)
        assert (
            f"place: {'top' if rows.mean() < 24 else 'bottom'} {'left' if columns.mean() < 24 else 'right'}"
            in has
        )
        red, green, blue = pixels[rows, columns].mean(0)
        assert ("colour: red" in has) == (red > 2 * max(green, blue))
        for size, found in areas.items():
            found += [len(rows)] * (f"size: {size}" in has)
    assert np.mean(areas["large"]) > 2 * np.mean(areas["small"])


def test_class_folders_are_split_within_each_class_by_the_seed(photos):
    images = load_images(photos)
    assert sizes(images) == [52, 12, 16]
    assert sorted(np.concatenate(list(images.splits.values()))) == list(range(80))
    assert set(Counter(images.labels[images.splits["test"]]).values()) == {4}
    assert (
        names(images, "test")
        == names(load_images(photos), "test")
        != names(load_images(photos, seed=1), "test")
    )


def test_split_folders_are_kept_and_validation_comes_out_of_train(tmp_path):
    write_folder(tmp_path / "Train", 3, 10)
    write_folder(tmp_path / "test", 3, 4, first_take=100)
    images = load_images(tmp_path)
    assert sizes(images) == [24, 6, 12]
    assert all(name.startswith("test/") for name in names(images, "test"))
    write_folder(tmp_path / "valid", 3, 3, first_take=200)
    assert sizes(load_images(tmp_path)) == [30, 9, 12]


def test_a_class_may_be_called_train(tmp_path):
    write_folder(tmp_path, 2, 5)
    (tmp_path / "red").rename(tmp_path / "train")
    assert load_images(tmp_path).class_names == ["train", "yellow"]


@pytest.mark.parametrize(("classes", "expected"), [(99, [64, 15, 20]), (100, [64, 16, 20]), (4, [2, 1, 1])])
def test_a_split_by_class_shares_no_class_and_keeps_a_probe(classes, expected):
    labels = np.arange(classes * 10) // 10
    splits, probe = split_images(labels, np.full(len(labels), ""), "class", np.random.default_rng(0))
    assert [len(set(labels[splits[split]])) for split in SPLITS] == expected
    assert set(labels[probe]) == set(labels[splits["train"]])
    assert sorted([*probe, *np.concatenate(list(splits.values()))]) == list(range(len(labels)))


def test_cub_layout_gives_boxes_the_official_split_and_seeded_classes(cub):
    images = load_images(cub.parent)
    assert sizes(images) == [20, 5, 15]
    assert {name[-5] for name in names(images, "test")} == set("567")
    picture = images.pictures[0]
    assert (
        decode(picture.path, picture.box).tobytes() == Image.open(picture.path).crop((4, 2, 32, 22)).tobytes()
    )
    subsets = [tuple(load_images(cub, max_classes=2, seed=seed).class_names) for seed in (0, 0, 1, 2)]
    assert subsets[0] == subsets[1]
    assert len(set(subsets)) > 1
    (cub / "bounding_boxes.txt").write_text("1 0 0 5 5\n")
    with pytest.raises(InputError, match="image 2 lacks"):
        load_images(cub)


@pytest.mark.parametrize("header", ["filename,label", "\ufeffMy split\r\n\r\nFilename;Label"])
def test_mini_imagenet_layout_is_split_by_class(tmp_path, header):
    source = write_folder(tmp_path / "source", 4, 10)
    (tmp_path / "images").mkdir()
    for split, colours in {"train": ["red", "green"], "val": ["yellow"], "test": ["cyan"]}.items():
        lines = [header]
        for colour in colours:
            for file in (source / colour).iterdir():
                file.rename(tmp_path / "images" / f"{colour}{file.name}")
                lines.append(f"{colour}{file.name}{header[-6]}{colour}")
        (tmp_path / f"{split}.csv").write_text("\n".join(lines), encoding="utf-8")
    images = load_images(tmp_path)
    assert [*sizes(images), len(images.probe)] == [18, 10, 10, 2]
    assert {name[:11] for name in names(images, "test")} == {"images/cyan"}
    assert len(load_images(tmp_path, split="image").training_classes) == 4


def test_litter_broken_files_copies_and_names_change_nothing(photos, tmp_path):
    messy = shutil.copytree(photos, tmp_path / "messy")
    (messy / "__MACOSX" / "red").mkdir(parents=True)
    for litter in (
        ".DS_Store",
        "LICENSE",
        "red/._0.png",
        "red/Thumbs.db",
        "__MACOSX/red/0.png",
        "red/bad.jpg",
    ):
        (messy / litter).write_bytes(b"litter")
    (messy / "red" / "cut.png").write_bytes((messy / "red" / "1.png").read_bytes()[:200])
    Image.open(messy / "red" / "2.png").save(messy / "red" / "copy.bmp")
    (messy / "green" / "nested").mkdir()
    (messy / "green" / "3.png").rename(messy / "green" / "nested" / "é 3.PNG")
    (messy / "green" / "loop").symlink_to(messy / "green")
    images = load_images(messy)
    assert images.fingerprint == load_images(photos).fingerprint
    assert list(images.skipped_files) == ["red/bad.jpg", "red/cut.png"]
    assert images.duplicate_files == {"red/copy.bmp": "red/2.png"}


def test_a_training_image_copied_into_test_leaves_test(tmp_path):
    write_folder(tmp_path / "train", 2, 10)
    write_folder(tmp_path / "test", 2, 3, first_take=100)
    shutil.copy(tmp_path / "train/red/0.png", tmp_path / "test/red/leak.png")
    assert load_images(tmp_path).duplicate_files == {"test/red/leak.png": "train/red/0.png"}


def test_sixteen_bits_transparency_and_rotation_decode_as_a_viewer_shows_them(tmp_path):
    grey = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    for name in ("deep.png", "turned.png"):
        assert np.array_equal(decode(tmp_path / name), np.dstack([grey] * 3))
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert decode(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


def test_only_training_images_are_augmented(photos):
    images = load_images(photos)
    views = Views.of(images, 3)
    pixels = np.concatenate(list(views.pixels(32)))
    assert len(np.unique(pixels, axis=0)) == len(views) == 80 + 2 * 52
    assert np.array_equal(pixels[5], images.pictures[5].open(32))
    assert (views.image_of_row[views.rows_of_image] == np.arange(80)[:, None]).all()
    assert set(views.image_of_row[views.training_rows]) == set(images.splits["train"])


def test_the_cache_builds_once_and_again_when_damaged(tmp_path):
    builds = []

    def fetch():
        return cached(
            "tables", str(tmp_path), lambda folder: builds.append((folder / "a").write_text("good"))
        )

    assert fetch() == fetch()
    assert len(builds) == 1
    (fetch() / "a").write_text("evil")
    assert (fetch() / "a").read_text() == "good"
    assert len(builds) == 2
