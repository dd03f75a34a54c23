import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

from refpop.agents.encoders.backbones import build_backbone
from refpop.agents.encoders.frozen import FrozenNetwork
from refpop.agents.encoders.protopnet import cluster_and_separation, similarity, squared_distances
from refpop.agents.encoders.scaling import Scaling, ScalingOptions
from refpop.agents.encoders.trained import CONCEPTS, FEATURES, TrainedEncoder
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.agents.encoders.whitening import WhiteningLayer, turned
from refpop.common.hardware import CPU, Hardware
from refpop.common.progress import silent
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views
from refpop.metrics import concept_auc
from refpop.runners.config.encoders import encoder_builder, encoder_recipe
from refpop.runners.config.schema import AgentKeys

ENCODERS = ["convnet", "protopnet", "concept_whitening"]
SMALL = Vision("small", "none", 32)


def perceive(folder, kind, vision=SMALL, seed=0, hardware=CPU, **changes):
    trunk = Trunk(vision, Views.of(load_images(folder), 2), 0, hardware, silent)
    part = AgentKeys.model_validate({"encoder": {"type": kind, **changes}}).encoder
    build, recipe = encoder_builder(part, 4), encoder_recipe(part)
    return TrainedEncoder(
        name=kind,
        views=trunk.views,
        options=ScalingOptions(8),
        seed=seed,
        build=build,
        recipe=recipe,
        trunk=trunk,
    )


def reloaded(perception):
    frozen, body = perception.trunk.vision.divide(perception.trunk.backbone)
    encoder = perception.build(body).eval()
    encoder.load_state_dict(load_file(perception.weights))
    pixels = torch.from_numpy(np.concatenate(list(perception.trunk.views.pixels(32))))
    return encoder, frozen(pixels).detach()


def test_prototype_maths_worked_example():
    patches = torch.tensor([[[0.0, 0.0], [1.0, 0.0]], [[1.0, 1.0], [0.5, 1.0]]])
    distances = squared_distances(patches, torch.tensor([[0.5, 0.0], [1.0, 1.0]])).amin(1)
    assert distances.tolist() == [[0.25, 1], [1, 0]]
    assert [float(cost) for cost in cluster_and_separation(distances, torch.eye(2).bool())] == [0.125, 1]
    assert similarity(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([9.2103, 0.6930], abs=1e-4)


def test_after_the_push_each_prototype_is_a_training_patch_of_its_class(photos):
    perception = perceive(photos, "protopnet")
    encoder, inputs = reloaded(perception)
    images, (image, patch) = perception.trunk.views.images, encoder.sources.T
    patches = encoder.patches(encoder.body(inputs))
    torch.testing.assert_close(patches[image, patch], encoder.prototypes, atol=2e-3, rtol=0)
    assert np.isin(image, images.splits["train"]).all()
    assert images.labels[image].tolist() == encoder.owners.tolist() == sorted(list(range(4)) * 10)
    assert perception.report()["distinct_prototypes"] == len(encoder.prototypes.unique(dim=0)) > 4


def test_the_layer_whitens_and_has_gradients_in_both_modes():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.eye(6) + 0.2 * torch.randn(6, 6, generator=generator)
    maps = (torch.randn(50, 4, 4, 6, generator=generator) @ mixing + 3).movedim(-1, 1).requires_grad_()
    layer = WhiteningLayer(6)
    layer.calibrate(maps)
    for training in (False, True):
        output = layer.train(training)(maps)
        torch.testing.assert_close(output.movedim(1, 0).flatten(1).cov(), torch.eye(6), atol=0.02, rtol=0)
        assert torch.autograd.grad(output[0].sum(), maps)[0].abs().sum() > 0


@pytest.mark.parametrize(("channels", "concepts"), [(512, 10), (8, 8), (8, 5), (1, 1)])
def test_a_turn_gives_the_nearest_orthogonal_matrix_without_a_full_svd(channels, concepts, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(channels, channels, generator=generator)).Q
    pull = 10 * torch.nn.functional.normalize(torch.randn(concepts, channels, generator=generator))
    pull[1:2], pull[2:3] = 0, pull[:1]  # a concept that pulls nowhere, and two that pull alike
    moved = rotation.double()
    moved[:concepts] += pull
    svd, sizes = torch.linalg.svd, []
    left, _, right = svd(moved)
    monkeypatch.setattr(torch.linalg, "svd", lambda matrix: sizes.append(len(matrix)) or svd(matrix))
    torch.testing.assert_close(turned(rotation, pull), (left @ right).float(), atol=1e-4, rtol=0)
    assert max(sizes) <= 2 * concepts


def test_whitening_axes_stay_orthogonal_and_pick_out_concepts_after_a_reload(photos):
    perception = perceive(photos, "concept_whitening")
    encoder, inputs = reloaded(perception)
    rotation, images = encoder.layer.rotation, perception.trunk.views.images
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(64), atol=1e-4, rtol=0)
    concepts = encoder(inputs).concepts.numpy()
    np.testing.assert_allclose(concepts, np.load(perception.folder / CONCEPTS), atol=0.05)
    areas = [roc_auc_score(images.labels[images.probe] == j, concepts[images.probe, j]) for j in range(4)]
    assert min(areas) > 0.9
    assert perception.report()["concept_auc"] == pytest.approx(np.mean(areas), abs=0.01)


def test_concept_auc_counts_ties_as_half_and_says_when_undefined():
    assert concept_auc([[1], [2], [2], [3]], [0, 1, 0, 1], [1]) == 0.875
    assert concept_auc([[1], [2]], [0, 0], [1]) is None


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_kind_classifies_and_differs_by_seed(photos, kind):
    first, second = (perceive(photos, kind, seed=seed) for seed in (0, 1))
    assert first.report()["accuracy"] > 0.9
    assert not np.allclose(*(np.load(each.folder / FEATURES) for each in (first, second)), atol=1e-3)


@pytest.mark.parametrize("kind", ENCODERS)
def test_whole_network_training_moves_the_first_layer(photos, kind):
    perception = perceive(photos, kind, Vision("small", "none", 32, "whole"))
    encoder, _ = reloaded(perception)
    assert not torch.equal(
        next(encoder.body.parameters()), next(perception.trunk.backbone.trunk.parameters())
    )
    assert perception.report()["accuracy"] > 0.9


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_kind_trains_in_bf16(photos, kind, tmp_path):
    perception = perceive(photos, kind, hardware=Hardware(torch.device("cpu"), bf16=True), epochs=0.3)
    perception.trunk.weights = perceive(photos, kind).trunk.weights
    assert perception.report()["accuracy"] > 0.8


def test_in_bf16_each_prototype_is_found_in_its_source_image(photos):
    perception = perceive(photos, "protopnet", hardware=Hardware(torch.device("cpu"), bf16=True), epochs=0.1)
    perception.trunk.weights = perceive(photos, "protopnet").trunk.weights
    sources = perception.patches()[:, 0].astype(int)
    assert perception.concepts(sources).diagonal().min() > 9  # the most is 9.21
    # The same weights in fp32, as on another machine: no axis magnifies the difference in rounding.
    encoder, inputs = reloaded(perception)
    assert encoder(inputs[sources]).concepts.diagonal().min() > 6


def test_test_images_affect_no_weight_but_do_change_the_cache_key(tmp_path, photos):
    tables, weights = [], []
    for name in ("plain", "mirrored"):
        shutil.copytree(photos, tmp_path / name / "train")
        for file in photos.glob("*/1[0-3].png"):
            moved = tmp_path / name / "test" / file.parent.name / file.name
            moved.parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / "train" / file.parent.name / file.name).rename(moved)
            if name == "mirrored":
                Image.open(file).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(moved)
        perception = perceive(tmp_path / name, "concept_whitening")
        tables.append(perception.perception().features)
        weights.append([load_file(file) for file in (perception.weights, perception.scaling_file)])
    assert not torch.equal(*tables)
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "kinds", "width"),
    [
        ("resnet18", ENCODERS, 512),
        ("resnet50", ENCODERS, 2048),
        ("vgg16", ENCODERS, 512),
        ("densenet161", ENCODERS, 2208),
        ("mobilenetv3_small_100", ["convnet"], 576),
        ("test_vit", ["convnet"], 64),
        ("test_convnext", ["convnet"], 64),
        ("test_mambaout", ["convnet"], 64),
    ],
)
def test_backbones_cut_into_a_trunk_and_a_last_block(name, kinds, width):
    vision = Vision(name, "none", None if name.startswith("test") else 64)
    backbone = vision.build()
    pixels = torch.randint(256, (2, backbone.image_size, backbone.image_size, 3), dtype=torch.uint8)
    activations = backbone.trunk(pixels).detach()
    fast = FrozenNetwork(backbone.trunk, CPU)(pixels).float().movedim(-1, 1)
    torch.testing.assert_close(fast, activations, atol=2e-3 * float(activations.abs().max()), rtol=0)
    assert backbone.width == width
    for kind in kinds:
        encoder = encoder_builder(AgentKeys(encoder=kind).encoder, 3)(vision.divide(backbone)[1]).eval()
        encoding = encoder(activations)
        assert encoding.features.shape == (2, 30 if kind == "protopnet" else width)
        encoding.logits.sum().backward()
        assert all(weight.grad is not None for weight in encoder.parameters())


def test_local_weights_give_timms_own_features(tmp_path):
    model = timm.create_model("resnet18").eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    backbone = build_backbone("resnet18", 64, tmp_path / "model.safetensors")
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = model.forward_features(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    torch.testing.assert_close(backbone.whole()(pixels), expected, atol=1e-4, rtol=1e-4)
    assert sum(isinstance(module, torch.nn.Conv2d) for module in backbone.block.modules()) == 2


@pytest.mark.parametrize(("components", "width"), [(4, 4), (50, 10), (None, 10)])
def test_scaling_centres_and_survives_a_dead_feature(components, width):
    features = 5 + 3 * torch.randn(500, 10, generator=torch.Generator().manual_seed(0))
    features[:, 0] = 0
    scaling = Scaling(10, components)
    scaling.fit(features)
    assert scaling(features).features.shape == (500, width)
    assert scaling(features).features.mean(0).abs().max() < 1e-4
    assert float(scaling(features).features.std()) == pytest.approx(1, abs=0.06)
    assert scaling(features + 0.1).features.abs().max() < 10
