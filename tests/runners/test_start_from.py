"""Agents that are taken from another run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import quick_keys, run_command, weights_of, write_features, write_folder
from PIL import Image

from refpop.agents.learners import Gumbel
from refpop.runners.api import InputError, Run, check, evaluate, train
from refpop.runners.config import own_parts
from refpop.runners.config.looking import make_images
from refpop.runners.config.reading import validate
from refpop.runners.config.schema import Config
from refpop.runners.starting import apart_from_sources

BRIEF = {"train.steps": 4}


class Own(Gumbel):
    pass


def taking(source, agent="a-1", seed=1, **keys):
    heir = {"name": "heir", "start_from": {"run": str(source), "agent": agent}, **keys}
    return quick_keys(seed=seed, agents=[{"name": "new"}, heir])


def names(images, *splits):
    return {images.pictures[image].name for split in splits for image in images.splits[split]}


@pytest.fixture(scope="module")
def first(features, tmp_path_factory):
    agents = [{"name": "a", "count": 2, "sender": {"type": "gru", "hidden": 24}, "listener_model": True}]
    return train(quick_keys(agents=agents), data=features, out=tmp_path_factory.mktemp("first"), quiet=True)


def test_it_keeps_its_weights_and_its_source_is_not_needed_again(first, features, tmp_path, capsys):
    source = shutil.copytree(first.folder.path, tmp_path / "source")
    keys = taking(source, update_probability=0, joins=2, learner="reinforce")
    run = train(keys, BRIEF, data=features, out=tmp_path / "run")
    assert f"{run.results['moved_as_seen']['test']} images moved out of test" in capsys.readouterr().out
    assert names(run.images, "test") == names(first.images, "test")
    assert not names(run.images, "val") & names(first.images, "train")
    shutil.rmtree(source)
    run = train(keys, {"train.steps": 8}, data=features, out=tmp_path / "run", resume=True, quiet=True)
    heir, old = run.agent("heir"), first.agent("a-1")
    for part in (lambda a: a.speaker.sender, lambda a: a.listener_model, lambda a: a.receiver):
        assert torch.equal(weights_of(part(heir)), weights_of(part(old)))
    assert torch.equal(heir.describe(range(360)), old.describe(range(360)))
    assert evaluate(run)["pairs"] == run.results["test"]["pairs"]


def test_what_any_ancestor_saw_stays_out_of_the_test(first, features, tmp_path):
    other = write_features(tmp_path / "other.npz", features=np.random.default_rng(5).normal(size=(360, 16)))
    second = train(taking(first.folder.path), BRIEF, data=other, out=tmp_path / "second", quiet=True)
    assert second.results["moved_as_seen"] == {"val": 0, "test": 0}
    config = validate(Config, taking(second.folder.path, "heir", seed=2) | {"data": {"path": str(features)}})
    assert names(apart_from_sources(config, make_images(config))[0], "test") == names(first.images, "test")
    assert evaluate(second, data=features)["left_out_as_seen"] == len(names(first.images, "train", "val"))


def test_rows_are_known_in_a_file_with_another_array(first, tmp_path):
    wider = write_features(tmp_path / "wider.npz", more=np.random.default_rng(5).normal(size=(360, 3)))
    config = validate(Config, taking(first.folder.path) | {"data": {"path": str(wider)}})
    assert names(apart_from_sources(config, make_images(config))[0], "test") == names(first.images, "test")


def test_the_scenes_keep_their_combinations_apart(mixed_run):
    source = Run(mixed_run)
    keys = taking(mixed_run, "conv") | {"game": source.config.game.model_dump()}
    config = validate(Config, keys)
    images, notes = apart_from_sources(config, plain := make_images(config))
    assert notes["moved"]["test"] > 0
    assert len(images.splits["test"]) >= len(plain.splits["test"])
    tested = {name.split(",")[0] for name in names(images, "test")}
    others = names(source.images, "train", "val") | names(images, "train", "val")
    assert not tested & {name.split(",")[0] for name in others}


def test_format_1_with_other_classes_and_copies_of_its_images(photos, tmp_path):
    source = shutil.copytree(Path(__file__).parent / "format_1/finished", tmp_path / "source")
    old_keys = yaml.safe_load((source / "config.yaml").read_text())
    old_keys["data"]["path"] = str(photos)
    (source / "config.yaml").write_text(yaml.safe_dump(old_keys))
    old, data = Run(source), write_folder(tmp_path / "data", classes=3, per_class=20)
    for file in list(data.glob("*/*.png")):
        Image.open(file).resize((64, 64), Image.Resampling.BICUBIC).save(file)
    files = sorted(data.glob("*/*"))
    said = {name: old.describe(name, files) for name in old.names}
    agents = [
        {"start_from": {"run": source, "agent": name}, "update_probability": 0} for name in ("cw", "proto")
    ]
    keys = quick_keys(seed=3, agents=agents, game={"vocab_size": 8, "max_length": 2}, data={"views": 1})
    run = train(keys, BRIEF, data=data, out=tmp_path / "run", quiet=True)
    assert not names(run.images, "test") & names(old.images, "train", "val")
    shutil.rmtree(source)
    assert {name: run.describe(name, files) for name in said} == said
    assert run.results["encoders"]["proto"]["accuracy"] > 0.6
    assert run_command(tmp_path / "run", command="report") == 0


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"agents.heir.sender.hidden": 32}, "sender.hidden 24, and this run has 32"),
        ({"agents.heir.receiver": "gru"}, "receiver.type lstm"),
        ({"agents.heir.components": 3}, "components"),
        ({"game.vocab_size": 13}, "same channel"),
        ({"agents.heir.start_from.agent": "a"}, "no agent 'a'"),
        ({"agents.heir.start_from.run": "nowhere"}, "not a run"),
    ],
)
def test_what_the_weights_would_not_fit_is_refused(first, features, changes, fault):
    with pytest.raises(InputError, match=fault):
        check(taking(first.folder.path), changes, data=features)


def test_a_foreign_source_needs_trust_and_its_weights_are_part_of_the_config(features, tmp_path, monkeypatch):
    keys = quick_keys(agents=[{"name": "a", "count": 2, "learner": f"{__name__}:Own"}])
    train(keys, BRIEF, data=features, out=tmp_path / "source", quiet=True)
    before = validate(Config, taking(tmp_path / "source")).model_dump()
    train(keys, {"train.steps": 30}, data=features, out=tmp_path / "source", resume=True, quiet=True)
    assert validate(Config, taking(tmp_path / "source")).model_dump() != before
    monkeypatch.setenv("REFPOP_STATE", str(tmp_path / "state"))
    monkeypatch.setattr(own_parts, "_REMEMBERED", set())
    (file := tmp_path / "mine.yaml").write_text(yaml.safe_dump(taking(tmp_path / "source", roles="sender")))
    with pytest.raises(InputError, match="trust"):
        check(file, data=features)
    assert run_command(file, "--data", features, "--trust", command="check") == 0
