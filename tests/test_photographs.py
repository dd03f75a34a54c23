import os

import pytest
import torch
from helpers import results_of, run_command

from refpop.agents.encoders.backbones import build_backbone
from refpop.agents.encoders.frozen import FrozenNetwork
from refpop.common.hardware import CPU
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views

pytestmark = pytest.mark.photographs


def test_the_cub10_population_talks_about_birds(tmp_path):
    data = os.environ["REFPOP_CUB"]
    assert run_command("--agents", "configs/cub10.yaml", "--data", data, "--out", tmp_path) == 0
    results = results_of(tmp_path)
    test, encoders = results["test"], results["encoders"]
    assert test["accuracy"] >= max(0.90, test["controls"]["class_naming"] + 0.05)
    assert min(pair["accuracy"] for pair in test["pairs"]) > test["controls"]["class_naming"]
    assert test["controls"]["shuffled_messages"] == pytest.approx(results["chance"], abs=0.03)
    assert min(report["accuracy"] for report in encoders.values()) >= encoders["conv"]["accuracy"] - 0.07
    assert min(encoders[name]["concept_auc"] for name in ("cw", "cw-rl")) >= 0.9


def test_a_speaker_finds_out_its_listeners_on_birds(tmp_path):
    arguments = ["--config=configs/listeners.yaml", f"--data={os.environ['REFPOP_CUB']}", f"--out={tmp_path}"]
    assert run_command(*arguments, "--set=policies=[epsilon_greedy, no_embedding]", command="listeners") == 0
    modelled, blind = results_of(tmp_path)["policies"].values()
    assert modelled["reward"]["20"] > max(0.9, blind["reward"]["20"] + 0.4)
    assert modelled["vi"] <= 0.55 * modelled["vi_random"]


def test_dali_and_pillow_give_the_same_features():
    pytest.importorskip("nvidia.dali")
    images = load_images(os.environ["REFPOP_CUB"], max_classes=2)
    network = FrozenNetwork(build_backbone("resnet18", None, weights=True).whole(), CPU)
    pillow, dali = (
        torch.cat(
            [
                network(torch.from_numpy(pixels)).float().mean((1, 2))
                for pixels in Views(images, 2, name).pixels(224)
            ]
        )
        for name in ("pillow", "dali")
    )
    assert torch.cosine_similarity(pillow, dali).min() > 0.99
