import os

import pytest
import torch
from filelock import FileLock
from helpers import run_command, write_features, write_folder
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for the whole test run, shared by its workers, each of which keeps to one core."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            base = base.parent
            torch.set_num_threads(1)
            patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("REFPOP_CACHE", str(base / "cache"))
        patch.setenv("REFPOP_STATE", str(base / "state"))
        patch.setenv("MPLBACKEND", "agg")
        yield base


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"), classes=4, per_class=20)


@pytest.fixture(scope="session")
def mixed_run(private_cache):
    """The shipped config, cut to ten classes and fewer steps. The first worker to need it trains it."""
    out = private_cache / "mixed"
    short = ["data.max_classes=10", "train.steps=120", "train.batch_size=64", "train.validate_every=60"]
    with FileLock(private_cache / "mixed.lock"):
        assert (
            run_command(
                "--agents=configs/mixed.yaml", f"--out={out}", "--resume", *(f"--set={key}" for key in short)
            )
            == 0
        )
    return out


@pytest.fixture
def cub(tmp_path):
    root = tmp_path / "CUB_200_2011"
    files = sorted(write_folder(root / "images", 5, 8).glob("*/*.png"))
    classes = sorted({file.parent.name for file in files})
    columns = {
        "images": [f"{file.parent.name}/{file.name}" for file in files],
        "classes": classes,
        "image_class_labels": [classes.index(file.parent.name) + 1 for file in files],
        "train_test_split": [int(int(file.stem) < 5) for file in files],
        "bounding_boxes": ["4.0 2.0 100.0 20.0"] * len(files),
    }
    for name, values in columns.items():
        (root / f"{name}.txt").write_text("".join(f"{i} {value}\n" for i, value in enumerate(values, 1)))
    return root


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("features") / "features.npz")
