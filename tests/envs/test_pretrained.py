from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models import _registry

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError

NAME = "test_resnet"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a file of random weights the pretrained ones of timm's smallest ResNet."""
    local = replace(timm.get_pretrained_cfg(NAME), file=str(tmp_path / "model.safetensors"), hf_hub_id=None)
    monkeypatch.setitem(_registry._model_pretrained_cfgs, NAME, local)

    def publish(seed):
        torch.manual_seed(seed)
        model = timm.create_model(NAME).eval()
        save_file(model.state_dict(), local.file)
        return model

    return publish


def table(**settings):
    game = gymnasium.make("refpop/Sender-v0", **settings).unwrapped.game
    return game.observers["sender"].table, game.images


def test_features_are_timms_own_are_cached_and_follow_the_weights(publish, tmp_path, monkeypatch):
    rng, folder = np.random.default_rng(0), tmp_path / "wide"
    for index in range(12):
        (folder / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        blocks = Image.fromarray(rng.integers(256, size=(5, 9, 3), dtype=np.uint8))
        blocks.resize((180, 100)).save(folder / "ab"[index % 2] / f"{index}.png")
    settings = {"data": folder, "observations": NAME, "distractors": 1}
    for seed in (0, 1):
        model, state = publish(seed), torch.get_rng_state()
        features, images = table(**settings)
        assert torch.equal(state, torch.get_rng_state())
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        pixels = torch.stack([transform(Image.open(picture.path)) for picture in images.pictures])
        pooled = model.forward_head(model.forward_features(pixels), pre_logits=True)
        np.testing.assert_allclose(features, pooled.detach(), atol=1e-4)
    monkeypatch.delattr(timm, "create_model")
    assert np.array_equal(table(**settings)[0], features)


def test_what_timm_cannot_do_is_named(features):
    for name, message in {
        "resnet_18": "did you mean 'resnet18'",
        "resnet18.a1": "timm has no 'resnet18.a1'",
        "?": "a timm name like",
        "resnet18": "holds features, not images",
    }.items():
        with pytest.raises(InputError, match=message):
            table(data=features, observations=name)
