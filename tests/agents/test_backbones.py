import argparse
import os

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from refpop.agents.encoders.backbones import build_backbone
from refpop.agents.encoders.frozen import FrozenNetwork
from refpop.agents.encoders.lessons import unpack
from refpop.agents.encoders.protopnet import ProtoPNet
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.agents.encoders.weights import load_weights, save_weights
from refpop.common.errors import InputError
from refpop.common.hardware import CPU
from refpop.common.progress import silent
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views

pytestmark = pytest.mark.usefixtures("shallow")
SWIN = "swin_tiny_patch4_window7_224"
SHALLOW = {
    "vit_tiny_patch16_224": {"depth": 1},
    "vit_small_patch14_reg4_dinov2": {"depth": 1},
    SWIN: {"embed_dim": 12, "depths": (2, 1, 1, 1)},
}


@pytest.fixture
def shallow(monkeypatch):
    """Real architectures, with few enough layers to build at once."""
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **keys: create(name, **SHALLOW.get(name, {}), **keys)
    )


def pixels_of(size):
    return torch.randint(
        256, (2, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )


@torch.no_grad()
def timms_output(model, pixels):
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    return model.eval().forward_features(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))


def saved(model, path):
    save_file(model.state_dict(), path := path / "model.safetensors")
    return path


@pytest.mark.parametrize(
    ("name", "size", "side", "other_tokens"),
    [
        ("vit_tiny_patch16_224", 48, 3, 1),
        ("vit_small_patch14_reg4_dinov2", 28, 2, 5),  # nine tokens in all, which is a square too
        (SWIN, 96, 3, 0),
    ],
)
def test_a_transformers_feature_map_is_its_grid_of_patches(tmp_path, name, size, side, other_tokens):
    model, pixels = timm.create_model(name, img_size=size), pixels_of(size)
    backbone = build_backbone(name, size, saved(model, tmp_path))
    maps = backbone.block(unpack(FrozenNetwork(backbone.trunk, CPU)(pixels)))
    assert maps.shape == (2, backbone.width, side, side)
    patches = timms_output(model, pixels).flatten(1, -2)[:, other_tokens:]
    torch.testing.assert_close(maps.flatten(2).mT, patches, atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [48, 56])
def test_a_prototypes_frame_is_its_patch_even_where_patches_do_not_divide_the_image(size):
    vision = Vision("vit_tiny_patch16_224", "none", size)
    frozen, body = vision.divide(vision.build())
    encoder = ProtoPNet(body, 2, concepts=2, epochs=1, learning_rate=1, start="principal")
    encoder.sources = torch.tensor([[7, 0], [4, 5]])
    frames = encoder.concept_patches(frozen(pixels_of(size)))
    assert frames[:, 0].tolist() == [7, 4]
    np.testing.assert_allclose(frames[:, 1:] * size, [[0, 0, 16, 16], [32, 16, 48, 32]], atol=1e-4)


def test_weights_of_format_1_keep_all_their_tokens(tmp_path):
    model, pixels, file = timm.create_model("test_vit"), pixels_of(160), tmp_path / "backbone.safetensors"
    save_weights(build_backbone("test_vit", None, saved(model, tmp_path)).whole(), file)
    old = {key: value for key, value in load_file(file).items() if not key.endswith("on_grid")}
    save_file(old, file)
    load_weights(network := build_backbone("test_vit", None).whole(), file)
    torch.testing.assert_close(network(pixels)[..., 0].mT, timms_output(model, pixels), atol=1e-4, rtol=0)
    assert network.state_dict().keys() == old.keys()


def test_position_embeddings_are_resampled_for_each_size(tmp_path, photos):
    model, views = timm.create_model("vit_tiny_patch16_224"), Views.of(load_images(photos), 1)
    model.pos_embed.data[0, 1:] = torch.linspace(-1, 1, 14).repeat(14)[:, None]  # rises from left to right
    for side in (2, 4):
        vision = Vision("vit_tiny_patch16_224", str(saved(model, tmp_path)), 16 * side)
        weights = Trunk(vision, views, 0, CPU, silent).backbone.trunk.state_dict()
        (places,) = (value[0, 1:, 0] for key, value in weights.items() if key.endswith("pos_embed"))
        centres = (14 * (torch.arange(side) + 0.5) / side - 7) / 6.5
        torch.testing.assert_close(places, centres.repeat(side), atol=0.05, rtol=0)


def test_a_size_that_a_model_cannot_take_is_refused():
    with pytest.raises(InputError, match="does not take 100 pixels"):
        build_backbone("test_vit", 100)


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    ("name", "classes", "checkpoint"),
    [
        ("test_resnet", 7, lambda weights: weights),
        ("test_resnet", 0, lambda weights: prefixed("module.", weights)),
        ("test_resnet", 7, lambda weights: {"model_state_dict": prefixed("module.", weights), "epoch": 3}),
        (
            "test_resnet",
            0,
            lambda weights: weights | {"fc.1.weight": torch.ones(2), "probe.bias": torch.ones(2)},
        ),
        (
            "test_vit",
            7,
            lambda weights: {"state_dict": prefixed("net.", weights), "args": argparse.Namespace()},
        ),
        ("test_vit3", 0, lambda weights: {"model": weights}),
    ],
)
def test_a_checkpoint_loads_whatever_its_head_and_wrapping(tmp_path, name, classes, checkpoint):
    model, pixels = timm.create_model(name, num_classes=classes), pixels_of(160)
    torch.save(checkpoint(model.state_dict()), tmp_path / "model.pt")
    maps = build_backbone(name, 160, tmp_path / "model.pt").whole()(pixels)
    expected = timms_output(model, pixels)
    expected = expected.flatten(2) if expected.ndim == 4 else expected[:, -100:].mT
    torch.testing.assert_close(maps.flatten(2), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _: timm.create_model("test_vit").state_dict(), "lacks 'conv1.0.weight'"),
        (
            lambda weights: {k: v for k, v in weights.items() if k != "bn1.running_var"},
            "lacks 'bn1.running_var'",
        ),
        (
            lambda weights: weights | {"layer4.1.conv1.weight": torch.ones(1)},
            "also has 'layer4.1.conv1.weight'",
        ),
        (lambda weights: weights | {"bn1.weight": torch.ones(5)}, r"'bn1.weight' has shape \[5\]"),
        (lambda weights: prefixed("student.", weights) | prefixed("teacher.", weights), "several models"),
    ],
)
def test_weights_of_another_architecture_are_refused_with_the_cause(tmp_path, change, cause):
    torch.save(change(timm.create_model("test_resnet", num_classes=7).state_dict()), tmp_path / "model.pt")
    with pytest.raises(InputError, match=cause):
        build_backbone("test_resnet", 32, tmp_path / "model.pt")


def test_a_checkpoints_code_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    weights = timm.create_model("test_resnet").state_dict()
    torch.save({"state_dict": weights, "extra": MakesAFolder()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="could run code"):
        build_backbone("test_resnet", 32, tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
