"""Arrays as people save them."""

import tracemalloc

import numpy as np
import pytest
from helpers import quick_keys
from hypothesis import given, settings
from hypothesis import strategies as st
from layout_examples import PIXELS, X, Y, save
from PIL import Image

from refpop.common.errors import InputError
from refpop.datasets.arrays import items
from refpop.datasets.arrays.columns import as_attributes
from refpop.datasets.imageset import ImageSet
from refpop.datasets.loading import load_images
from refpop.runners.api import train


def rows(images):
    return np.array([int(picture.name.removeprefix("row ")) for picture in images.pictures])


@pytest.mark.parametrize(
    "arrays",
    [
        {"data": X, "target": Y},
        {"Y_onehot": np.eye(3)[Y], "X": X},
        {"features": np.asfortranarray(X, float), "labels": np.eye(3, dtype=bool)[Y]},
        {"features": X, "labels": np.array([b"a", b"b", "é".encode()])[Y]},
        {"embeddings": X, "y": Y[:, None] * 1.0, "images": PIXELS, "about": np.array({})},
    ],
)
def test_features_and_labels_go_by_many_names_and_forms(tmp_path, arrays):
    images = load_images(save(tmp_path, **arrays))
    (features,) = images.arrays.values()
    assert np.array_equal(features, X[rows(images)])
    assert np.array_equal(images.labels, Y[rows(images)])


def test_rows_without_a_label_are_passed_over_and_numbered_classes_take_their_names(tmp_path):
    labels = np.where(np.arange(60) < 6, np.nan, Y)
    images = load_images(save(tmp_path, features=X, labels=labels, class_names=["z", "y", "x"]))
    assert (images.class_names, sorted(rows(images))) == (["z", "y", "x"], list(range(6, 60)))
    assert "Passed over 6 rows that have no label" in images.account


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": X[:45], "y_train": Y[:45], "x_test": X[45:], "y_test": Y[45:]},
        {"trainX": X[:45], "testX": X[45:], "trainY": Y[:45], "testY": Y[45:]},
        {"features": X, "labels": Y, "train_idx": np.arange(45), "test_idx": np.arange(45, 60)},
        {"features": X, "labels": Y, "is_train": np.arange(60) < 45},
    ],
)
def test_arrays_for_each_split_are_splits_and_not_views(tmp_path, arrays):
    images = load_images(save(tmp_path, **arrays))
    assert (len(images.arrays), sorted(rows(images)[images.splits["test"]])) == (1, list(range(45, 60)))
    assert np.array_equal(images.labels, Y[rows(images)])


SMOOTH = np.stack([Image.fromarray(each[:2, :2]).resize((32, 32)) for each in PIXELS])
GREY = SMOOTH[..., :1].repeat(3, -1)


@pytest.mark.parametrize(
    ("name", "array", "shown"),
    [
        ("images", SMOOTH, SMOOTH),
        ("x", SMOOTH.transpose(0, 3, 1, 2) / 255, SMOOTH),
        ("data", SMOOTH.transpose(0, 3, 1, 2).reshape(60, -1), SMOOTH),
        ("data", SMOOTH.reshape(60, -1), SMOOTH),
        ("arr_0", SMOOTH[..., 0], GREY),
        ("imgs", (SMOOTH[..., 0] > SMOOTH[..., 1]).astype(np.uint8), 255 * (SMOOTH[..., 1:2] < GREY)),
    ],
)
def test_raw_images_are_pictures(tmp_path, name, array, shown):
    images = load_images(save(tmp_path, **{name: array}, labels=Y))
    assert not images.arrays
    assert np.array_equal([picture.open(32) for picture in images.pictures], shown[rows(images)])


def test_agents_learn_from_raw_images_through_an_encoder(tmp_path):
    labels = np.arange(240) % 6
    noise = np.random.default_rng(0).integers(60, size=(240, 8, 8, 3))
    pixels = (190 * ((labels[:, None] + 1) >> np.arange(3) & 1))[:, None, None] + noise
    keys = quick_keys(data={"views": 1}, vision={"backbone": "small", "image_size": 32})
    run = train(
        keys, data=save(tmp_path, x=pixels.astype(np.uint8), y=labels), out=tmp_path / "run", quiet=True
    )
    assert run.results["encoders"]["a-1"]["type"] == "convnet"
    # A class's images differ only by noise, so naming it is all that can be done.
    assert run.results["test"]["accuracy"] > 0.9 * run.results["test"]["controls"]["class_naming"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 12), min_size=1, max_size=4), st.sampled_from(["numbers", "text", "one-hot"]))
def test_attributes_in_any_form_give_their_factors(sizes, form):
    rng = np.random.default_rng(0)
    factors = np.stack([rng.permutation(np.arange(60) % size) for size in sizes], 1)
    array = {
        "numbers": factors,
        "text": np.array(list("abcdefghijkl"))[factors],
        "one-hot": np.hstack([np.eye(size)[column] for size, column in zip(sizes, factors.T, strict=True)]),
    }[form]
    names, values = as_attributes(array, None, "attributes", "data.npz")
    images = ImageSet([], Y, [], {}, Y, attributes=values, attribute_names=names)
    assert np.array_equal(images.factors, factors)


def test_attributes_are_no_view(tmp_path):
    factors = np.stack([Y, np.arange(60) % 4], 1)
    images = load_images(save(tmp_path, attributes=factors, attribute_names=["shape", "size"], x=X))
    assert (list(images.arrays), images.attribute_names[2:4]) == (["x"], ["shape: 2", "size: 0"])
    assert np.array_equal(images.factors, factors[rows(images)])


@pytest.mark.parametrize(
    ("arrays", "message", "keys"),
    [
        ({"x": X, "species": Y}, r"'species' .* data\.arrays\.labels", {"labels": "Species"}),
        ({"x": X, "y": X[:, 0], "kind": Y}, "measurements, not classes", {"labels": "kind"}),
        ({"x": X, "y": Y, "means": X[:3]}, "'x' has 60, 'means' has 3", {"features": "x"}),
        ({"x": PIXELS[..., :8, 0] - 99.0, "y": Y}, "images or features", {"images": "x"}),
        ({"left": PIXELS, "right": PIXELS, "y": Y}, r"data\.arrays\.images", {"images": "left"}),
    ],
)
def test_doubtful_arrays_are_refused_until_a_key_settles_them(tmp_path, arrays, message, keys):
    with pytest.raises(InputError, match=message):
        load_images(save(tmp_path, **arrays))
    images = load_images(tmp_path / "data.npz", arrays=keys)
    assert np.array_equal(images.labels, Y[rows(images)])


def test_features_are_in_memory_once(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "BLOCK", 2**16)
    features = np.random.default_rng(0).random((1000, 2048), np.float32)
    file = save(tmp_path, features=features, labels=np.arange(1000) % 7)
    load_images(file)
    tracemalloc.start()
    images = load_images(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * features.nbytes
    assert np.array_equal(images.arrays["features"], features[rows(images)])
