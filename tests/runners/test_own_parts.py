import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, quick_keys, results_of, run_command, write_features
from torch import nn

from refpop.agents.encoders.base import Encoding
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.learners import Learner
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Sender, Utterance, greedy
from refpop.common.errors import InputError
from refpop.datasets.loading import load_images
from refpop.runners.api import Run, check, train

SMALL = {"data": {"views": 2}, "vision": {"backbone": "small", "image_size": 32}}


class Flat(ConvNet):
    def forward(self, inputs):
        return Encoding(self.body(inputs), None, None)


class Stubborn(Sender):
    def __init__(self, features, channel):
        super().__init__()
        self.speak = nn.Linear(features, channel.vocab_size)

    def forward(self, features, choose):
        logits = torch.stack([self.speak(features)] * 2, 1)
        return Utterance(greedy(logits), logits)


class Deaf(Receiver):
    def __init__(self, features, channel):
        super().__init__()
        self.words, self.look = nn.Embedding(channel.vocab_size, 4), nn.Linear(features, 4)

    def read(self, message):
        return self.words(message.argmax(-1)).sum(1)

    def see(self, features):
        return self.look(features)


class Soft(Learner):
    def sample(self, logits, generator, progress):
        return logits.softmax(-1)


class Measured(Stubborn):
    def forward(self, features, choose):
        raise ValueError(f"given {list(features.shape)}")


def narcissist(step, senders, receivers, seed):
    return [(0, 0)]


def careless(corpus):
    return corpus.mesages


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"agents.a.encoder": {"type": Flat, "epochs": 1, "learning_rate": 1}},
            r"features should be .* \[32, any\].*made-up",
        ),
        ({"agents.a.encoder": {"type": Flat, "epoch": 1}}, "unknown key 'epoch'; did you mean 'epochs'"),
        ({"agents.a.sender": Stubborn}, "should be what choose returned"),
        ({"agents.a.sender": Measured, "agents.a.components": 9}, r"given \[48, 9\].*made-up inputs"),
        ({"agents.a.sender": Deaf}, "must be a subclass of refpop.agents.senders.Sender"),
        ({"agents.a.sender": "os:system"}, "must be a subclass"),
        ({"agents.a.sender": "nowhere:Thing"}, "No module named 'nowhere'"),
        ({"agents.a.receiver": Deaf}, "no gradient reaches the message"),
        ({"agents.a.learner": Soft}, "should return one-hot"),
        ({"pairing": narcissist}, "with another agent"),
        ({"metrics": careless}, r"AttributeError at test_own_parts.py, line \d+"),
        ({"callbacks": careless}, "must be a subclass"),
    ],
)
def test_the_check_says_what_a_part_gets_wrong(photos, changes, message):
    with pytest.raises(InputError, match=message):
        check(quick_keys(**SMALL), changes, data=photos)


@pytest.mark.slow
def test_parts_by_import_path_take_options_and_editing_one_trains_it_again(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = tmp_path / "my_nets.py"
    shutil.copy(ROOT / "examples/own_encoder.py", module)
    keys = quick_keys(
        **SMALL, agents=[{"name": "a"}, {"encoder": {"type": "my_nets:MaxPooled", "epochs": 0.5}}]
    )
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(keys))
    for out in ("first", "second"):
        assert run_command("--agents=c.yaml", f"--data={photos}", f"--out={out}") == 0
        assert run_command(out, command="export") == 0
        module.write_text(module.read_text().replace("3e-4", "1e-3 "))
        del sys.modules["my_nets"]
    assert results_of(tmp_path / "first")["encoders"]["MaxPooled"]["accuracy"] > 0.8
    assert (
        len({(tmp_path / out / "encoders/encoder-1.safetensors").read_bytes() for out in ("first", "second")})
        == 2
    )

    monkeypatch.chdir(tmp_path / "first")
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place != str(tmp_path)])
    (tmp_path / "first" / "my_nets.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="never run"):
        Run(".")
    assert not (tmp_path / "first" / "ran").exists()


def test_features_keep_their_own_split_and_a_bare_array_is_clustered(tmp_path):
    file = write_features(tmp_path / "f.npz", split=np.repeat(["Train", "valid", "test"], [240, 60, 60]))
    images = load_images(file)
    assert {images.pictures[row].name for row in images.splits["test"]} == {
        f"row {row}" for row in range(300, 360)
    }
    np.save(tmp_path / "bare.npy", np.load(file)["features"])
    results = train(quick_keys(), data=tmp_path / "bare.npy", out=tmp_path / "run", quiet=True).results
    assert results["classes"].startswith("10 clusters")
    assert results["encoders"]["a-1"]["type"] == "precomputed"
    assert results["test"]["accuracy"] > results["test"]["controls"]["class_naming"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"labels": np.arange(5)}, "differ in length"),
        ({"labels": np.array([print] * 360)}, "never loaded"),
        ({"features": np.full((360, 2), np.nan)}, "row 0 of 'features'"),
        ({"split": ["dev"] * 360}, "the split 'dev'"),
    ],
)
def test_faulty_features_are_named(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        load_images(write_features(tmp_path / "f.npz", **more))
