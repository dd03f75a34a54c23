"""Encoders, clusters and scaling on sets that leave their decompositions little to work with."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from refpop.agents.encoders import lessons, protopnet
from refpop.agents.encoders.clustering import find_clusters
from refpop.agents.encoders.lessons import Lessons
from refpop.agents.encoders.scaling import Scaling
from refpop.agents.encoders.trunks import Vision
from refpop.common.errors import InputError
from refpop.common.hardware import CPU, initialising
from refpop.common.progress import silent
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views
from refpop.runners.config.encoders import encoder_builder
from refpop.runners.config.schema import AgentKeys

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def images(photos):
    return load_images(photos)


@pytest.fixture
def fitted(images, tmp_path, monkeypatch):
    monkeypatch.setattr(lessons, "MIN_BATCHES_PER_EPOCH", 4)
    monkeypatch.setattr(protopnet, "LAST_LAYER_STEPS", 2)

    @initialising(0)
    def fit(kind, activations, rows, **options):
        """The encoding of `activations` [images, h, w, 64], after learning from `rows` of them."""
        np.save(tmp_path / "inputs.npy", activations.astype(np.float16))
        few = replace(images, splits={**images.splits, "train": rows})
        taught = Lessons(tmp_path / "inputs.npy", Views(few, 1), CPU, np.random.default_rng(0), silent, "ann")
        vision, part = (
            Vision("small", "none"),
            AgentKeys(encoder={"type": kind, "epochs": 1, **options}).encoder,
        )
        encoder = encoder_builder(part, len(few.training_classes))(vision.divide(vision.build())[1]).eval()
        encoder.fit(taught)
        return encoder(taught.load(np.arange(len(images))))

    return fit


@pytest.mark.parametrize("kind", ["convnet", "protopnet", "concept_whitening"])
@pytest.mark.parametrize(("side", "noise"), [(1, 1), (1, 0), (3, 0), (3, 1e-3)])
def test_encoders_survive_one_image_a_class_and_images_that_hardly_differ(images, fitted, kind, side, noise):
    train = images.splits["train"]
    rows = train[np.unique(images.labels[train], return_index=True)[1]]
    activations = 1 + noise * np.random.default_rng(0).normal(size=(len(images), side, side, 64))
    assert all(part is None or part.isfinite().all() for part in fitted(kind, activations, rows))


def test_concept_whitening_that_diverges_says_so(images, fitted):
    activations = np.random.default_rng(0).normal(size=(len(images), 2, 2, 64))
    with pytest.raises(InputError, match="'ann' diverged"):
        fitted("concept_whitening", activations * np.inf, images.splits["train"])


def test_there_are_no_more_clusters_than_distinct_images(images):
    kinds = np.arange(len(images)) % 3
    clusters = find_clusters(images, np.eye(3, dtype=np.float32)[kinds], 8, seed=0)
    assert set(clusters) == {0, 1, 2}
    assert len(set(zip(kinds, clusters, strict=True))) == 3
    with pytest.raises(InputError, match="same features"):
        find_clusters(images, np.ones((len(images), 3), np.float32), 8, seed=0)


@pytest.mark.parametrize("components", [4, None])
def test_features_that_never_varied_in_training_are_not_blown_up(components):
    scaling = Scaling(10, components, concepts=2)
    scaling.fit(torch.ones(3, 10), torch.zeros(3, 2))
    assert scaling(torch.full((1, 10), 1.1), torch.ones(1, 2)).joined().abs().max() < 10
