"""Folders are read rightly, or refused with the key that settles them."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layout_examples import (
    CLASSES,
    animals,
    hugging_face,
    kaggle,
    put,
    put_classes,
    put_mask,
    table_beside,
    tiny_imagenet,
    with_masks,
    write,
)

from refpop.common.errors import InputError
from refpop.datasets.layouts import recognise
from refpop.datasets.loading import load_images
from refpop.runners.config.looking import make_images
from refpop.runners.config.reading import load_config
from refpop.runners.config.schema import Config


def names(images, split):
    return {images.pictures[index].name for index in images.splits[split]}


def tops(images, split):
    return {name.split("/")[0] for name in names(images, split)}


def said(images):
    return "\n".join(images.account)


def assert_labelled_by_name(images, count=15):
    found = [images.class_names[label] for label in images.labels]
    assert found == [picture.name.split("/")[-1][:3] for picture in images.pictures]
    assert len(found) == count


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("training_set", None, "test_set"),
        ("seg_train/seg_train", None, "seg_test/seg_test"),
        ("train", "dev", "eval"),
        ("train", "eval", "test"),
        ("train", "dev", None),
        ("train_cropped", None, "test_cropped"),
        ("TrainData/images", "val2017", "Testset"),
    ],
)
def test_split_folders_go_by_many_names(tmp_path, train, val, test):
    images = load_images(put(put_classes(tmp_path, *filter(None, (train, val, test))), "pred/pred/1.png"))
    assert images.class_names == CLASSES
    for split, folder in {"train": train, "val": val, "test": test}.items():
        assert tops(images, split) == {(folder or train).split("/")[0]}
    assert "Classes (3): ant, cat, fox" in images.account
    assert "Passed over 1 images with no labels: pred/" in images.account


@pytest.mark.parametrize(
    "folders",
    [
        ("train_cropped", "test_cropped", "train_cropped_augmented"),
        ("train", "test", "extra"),
        ("monday", "tuesday"),
        ("val", "test"),
    ],
)
def test_doubtful_folders_are_refused_until_a_key_settles_them(tmp_path, folders):
    put_classes(tmp_path / "data", *folders)
    with pytest.raises(InputError, match=r"data\.folders.*data\.class_folders"):
        load_images(tmp_path / "data")
    keys = f"data: {{path: '{tmp_path / 'data'}', folders: {{train: {folders[0]}, test: [{folders[1]}]}}}}"
    config = write(tmp_path, "config.yaml", ["agents: [{count: 2}]", keys]) / "config.yaml"
    images = make_images(load_config(Config, config))
    assert (images.class_names, tops(images, "train"), tops(images, "test")) == (
        CLASSES,
        {folders[0]},
        {folders[1]},
    )
    assert load_images(tmp_path / "data", class_folders=True).class_names == sorted(folders)


@pytest.mark.parametrize(
    "files",
    [
        (
            "images_background/a/1.png",
            "images_background/b/1.png",
            "images_evaluation/c/1.png",
            "images_evaluation/d/1.png",
        ),
        ("train/a/1.png", "train/b/1.png", "samples/1.png"),
        ("images/a/1.png", "images/b/1.png", "docs/1.png"),
        ("train/1.png", "test/1.png", "extra/1.png"),
        ("bullet_train/1.png", "test_tube/1.png"),
    ],
)
def test_folders_that_may_or_may_not_be_classes_are_refused(tmp_path, files):
    with pytest.raises(InputError, match=r"data\.folders"):
        load_images(put(tmp_path, *files))


def test_classes_may_be_named_like_splits_or_masks(tmp_path):
    classes = ["alpha", "bullet_train", "mask", "no_mask", "owl", "test_tube"]
    put(tmp_path, *(f"{name}/{n}.png" for name in classes[1:] for n in range(4)))
    for name in ("alpha", "owl"):
        for n in range(4):
            put_mask(tmp_path, f"{name}/{n}.png")
    assert sorted({entry.label for entry in recognise(tmp_path).entries}) == classes


def test_splits_may_lie_within_classes(tmp_path):
    put(tmp_path, *(f"{c}/{split}/{n}.png" for c in CLASSES for split in ("train", "test") for n in range(4)))
    images = load_images(tmp_path)
    assert names(images, "test") == {f"{name}/test/{n}.png" for name in CLASSES for n in range(4)}
    assert images.class_names == CLASSES


def test_tiny_imagenet_takes_val_from_its_annotations_and_passes_over_test(tmp_path):
    images = load_images(tiny_imagenet(tmp_path))
    assert_labelled_by_name(images, 21)
    assert (tops(images, "val"), tops(images, "test")) == ({"val"}, {"train"})
    assert images.account[0] == "Layout: Tiny-ImageNet"


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("segmentation/JPEGImages/{}.jpg", "segmentation/SegmentationClass/{}.png"),
        ("train/{}_sat.jpg", "train_gt/{}.png"),
    ],
)
def test_masks_are_not_played(tmp_path, image, mask):
    images = load_images(with_masks(tmp_path, image, mask))
    assert {picture.name for picture in images.pictures} == {image.format(name) for name, _ in animals()}
    assert not images.labelled
    assert "Passed over 15 masks" in said(images)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"header": "id,breed", "row": "{0},{1}", "folder": "train/", "table": "train.csv"},
        {"header": "", "folder": "images/"},
        {"header": "", "row": "{0}.png {1}", "table": "labels.txt"},
        {"header": "\ufeffMy animals;;\n\nNotes;Image;Animal", "row": "seen, twice;{0}.PNG;{1}"},
        {"header": "file_name,class", "row": "C:\\old\\pics\\{0}.png,{1}", "folder": "pics/"},
    ],
)
def test_a_table_labels_a_flat_folder(tmp_path, form):
    images = load_images(table_beside(tmp_path, **form))
    assert_labelled_by_name(images)
    assert "Labels: column" in said(images)


def test_kaggle_and_hugging_face(tmp_path):
    images = load_images(kaggle(tmp_path / "kaggle"))
    assert_labelled_by_name(images)
    assert "Labels: column 'breed' of labels.csv, by column 'id'" in images.account
    assert "Passed over 4 images with no labels: test/" in images.account
    images = load_images(hugging_face(tmp_path / "hub"))
    assert_labelled_by_name(images, 30)
    assert names(images, "test") == {f"data/test/{name}.png" for name, _ in animals(5)}


def test_one_hot_columns_a_split_column_and_rows_that_do_not_match(tmp_path):
    put(tmp_path, *(f"{name}.png" for name, _ in animals()), "unlisted.png")
    rows = [
        f"{name},{','.join(str(int(c == label)) for c in CLASSES)},{'test' if name[-1] == '4' else 'train'}"
        for name, label in animals()
    ]
    images = load_images(write(tmp_path, "labels.csv", ["image_id,ant,cat,fox,split", *rows, "Total,5,5,5,"]))
    assert_labelled_by_name(images)
    assert names(images, "test") == {"ant4.png", "cat4.png", "fox4.png"}
    assert set(images.skipped_files) == {"unlisted.png", "Total"}


def test_numbered_files_are_not_confused_with_row_numbers_or_with_those_in_test(tmp_path):
    put(tmp_path, *(f"{folder}/{n:03}.png" for folder in ("train", "test") for n in range(9)))
    write(tmp_path, "train.csv", [",label,id", *(f"{n},{(8 - n) % 3},{8 - n}" for n in range(9))])
    found = {(e.path.parent.name, int(e.path.stem), int(e.label)) for e in recognise(tmp_path).entries}
    assert found == {("train", n, n % 3) for n in range(9)}


def test_a_choice_of_columns_is_the_users(tmp_path):
    put(tmp_path, *(f"part_{int(name[-1]) % 2}/{name}.png" for name, _ in animals()))
    write(tmp_path, "metadata.csv", ["image,dx,site", *(f"{name},{c},s{name[-1]}" for name, c in animals())])
    with pytest.raises(InputError, match=r"columns dx, site .* data\.labels\.label"):
        load_images(tmp_path)
    assert_labelled_by_name(load_images(tmp_path, labels={"label": "DX"}))
    assert load_images(tmp_path, labels="none").class_names == ["part_0", "part_1"]


def test_class_folders_stand_unless_a_table_of_labels_disagrees(tmp_path):
    plain = load_images(put_classes(tmp_path, "."))
    files = [picture.name for picture in plain.pictures]
    write(tmp_path, "cameras.csv", ["file,camera,lens", *(f"{f},c{f[4]},l{f[4]}" for f in files)])
    (tmp_path / "prices.csv").write_bytes(b"caf\xe9,3")
    assert load_images(tmp_path).fingerprint == plain.fingerprint
    (tmp_path / "prices.csv").unlink()
    write(tmp_path, "labels.csv", ["file,label", *(f"{file},{file[4]}" for file in files)])
    with pytest.raises(InputError, match=r"different classes.*data\.labels\.file"):
        load_images(tmp_path)
    assert load_images(tmp_path, labels="labels.csv").class_names == list("01234")


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("labels.csv", ["file,label", "other.png,a"], "no column of 'labels.csv' names images"),
        ("labels.csv", ["file,label", "ant0.png,a", "ant0.png,b"], "line 2 .* a, and line 3 .* b"),
        ("labels.csv", ["file,a,b", "ant0.png,1,1", "ant1.png,0,1"], "line 2 .* marks a, b"),
        ("labels.xlsx", ["PK"], "only CSV and JSONL"),
        ("metadata.jsonl", ["[1]"], "line 1 .* not a JSON object"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, name, lines, message):
    with pytest.raises(InputError, match=message):
        load_images(write(put(tmp_path, "ant0.png", "ant1.png"), name, lines))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.text("aé ,;\t\"'1", max_size=6).map("x{}x".format), min_size=4, max_size=4),
    st.sampled_from([",", ";", "\t", "jsonl"]),
    st.permutations(["file_name", "label", "notes"]),
)
def test_any_label_comes_back_as_it_was_saved(tmp_path_factory, labels, form, columns):
    root = tmp_path_factory.mktemp("table")
    rows = [{"file_name": f"{n}.png", "label": f"{n}{x}", "notes": x} for n, x in enumerate(labels)]
    for row in rows:
        (root / row["file_name"]).touch()
    with (root / f"metadata.{'jsonl' if form == 'jsonl' else 'csv'}").open(
        "w", encoding="utf-8", newline=""
    ) as file:
        if form == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            csv.writer(file, delimiter=form).writerows(
                [columns, *([row[c] for c in columns] for row in rows)]
            )
    assert [entry.label for entry in recognise(root).entries] == [row["label"] for row in rows]


def test_our_figures_are_not_played_and_hide_nothing(tmp_path):
    plain = load_images(put_classes(tmp_path, "."))
    write(tmp_path, "ant/run.json", ['{"camera": 3}'])
    for marker in ("cat/evaluation.json", "runs/first/run.json"):
        write(tmp_path, marker, [json.dumps({"format": 1}, indent=1)])
    put(tmp_path, "cat/cka.png", "cat/cross_play.png", "runs/first/figures/a.png", "runs/first/rewards.png")
    assert load_images(tmp_path).fingerprint == plain.fingerprint


def test_classes_that_are_left_out_are_counted():
    assert "data.max_classes leaves out 26 of the 30 classes" in load_images(max_classes=4).account


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("a.zip", {}, "is an archive; unpack it"),
        ("a.pt", {}, "is a pickle"),
        ("a.csv", {}, "is a table"),
        ("gone", {}, "does not exist"),
        (".", {"arrays": {"labels": "y"}}, "data.arrays: this has no effect"),
        ("a.npz", {"folders": {"train": "a"}}, "data.folders: this has no effect"),
        (None, {"copies": False}, "data.copies: this has no effect on the drawn scenes"),
        (".", {"folders": {"train": "anz"}}, "did you mean 'ant'"),
        (".", {"labels": {"colum": "a"}}, "unknown key 'colum'"),
    ],
)
def test_what_cannot_be_read_or_cannot_apply_is_explained(tmp_path, name, keys, message):
    put(tmp_path, "ant/1.png")
    for file in ("a.zip", "a.pt", "a.csv", "a.npz"):
        (tmp_path / file).touch()
    with pytest.raises(InputError, match=message):
        load_images(name and tmp_path / name, **keys)
