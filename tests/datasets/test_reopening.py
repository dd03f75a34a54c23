"""A run reopens with the images that it was trained on. The manifests were written by refpop 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pytest
from layout_examples import (
    PIXELS,
    X,
    Y,
    kaggle,
    put,
    put_classes,
    save,
    table_beside,
    tiny_imagenet,
    with_masks,
    write,
)

from refpop.common.errors import InputError
from refpop.datasets.records import record
from refpop.runners.config.looking import make_images, reopen_images
from refpop.runners.config.schema import Config

MANIFESTS = json.loads(Path(__file__).with_name("format_1_manifests.json").read_text())
EXAMPLES = {
    "classes": lambda root: put_classes(root, "."),
    "splits": lambda root: put_classes(root, "download/Train", "download/test"),
    "splits as classes": lambda root: put_classes(root, "training_set", "test_set"),
    "splits now refused": lambda root: put_classes(root, "monday", "tuesday"),
    "files not read": lambda root: put(put_classes(root, "."), "ant/9.ppm"),
    "hidden class": lambda root: write(put_classes(root, "."), "cat/run.json", ["{}"]),
    "labels ignored": table_beside,
    "flat splits": kaggle,
    "tiny-imagenet": tiny_imagenet,
    "masks played": with_masks,
    "features": lambda root: save(root, features=X, labels=Y),
    "target dropped": lambda root: save(root, data=X, target=Y),
    "one-hot first": lambda root: save(root, y_onehot=np.eye(3)[Y], x=X),
    "NaN as a class": lambda root: save(root, features=X, labels=np.where(Y, Y, np.nan)),
    "splits as views": lambda root: save(root, x_train=X[:30], x_test=X[30:]),
    "pixels as features": lambda root: save(root, images=PIXELS, labels=Y),
}


def config_for(path):
    return Config.model_validate({"seed": 1, "agents": [{"count": 2}], "data": {"path": str(path)}})


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_run_of_format_1_reads_its_data_as_it_did(tmp_path, example):
    config, manifest = config_for(EXAMPLES[example](tmp_path)), MANIFESTS[example]
    found = {"format": 1, **record(reopen_images(config, manifest))}
    keys = manifest.keys() - ({"training_classes"} if manifest["clusters"] else set())
    assert {key: found[key] for key in keys} == {key: manifest[key] for key in keys}
    if example in ("classes", "splits", "features"):
        assert make_images(config).fingerprint == manifest["fingerprint"]


def test_a_run_of_format_1_notices_a_new_image(tmp_path):
    put(EXAMPLES["splits now refused"](tmp_path), "monday/ant/new.png")
    with pytest.raises(InputError, match=r"30 images then, 31 now; 1 new or edited, such as 'monday/ant/new"):
        reopen_images(config_for(tmp_path), MANIFESTS["splits now refused"])


def test_a_run_notices_a_changed_label(tmp_path):
    config = config_for(table_beside(tmp_path))
    manifest = json.loads(json.dumps(record(make_images(config))))
    assert record(reopen_images(config, manifest)) == manifest
    table = tmp_path / "labels.csv"
    table.write_text(table.read_text().replace("ant0.png,ant", "ant0.png,cat"))
    with pytest.raises(InputError, match="a label, an attribute or a split has changed"):
        reopen_images(config, manifest)


def test_found_clusters_come_back(tmp_path):
    clusters = [number % 4 for number in range(15)]
    manifest = {**MANIFESTS["labels ignored"], "clusters": clusters}
    assert reopen_images(config_for(table_beside(tmp_path)), manifest).labels.tolist() == clusters
