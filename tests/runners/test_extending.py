"""Stopping early, and going on for longer."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import quick_keys, results_of, run_command

from refpop.runners.api import Callback, InputError, Run, train
from refpop.runners.store.files import hold, write_atomically

SHORT = quick_keys()["train"] | {"steps": 20, "validate_every": 10, "log_every": 5}


class Stopper(Callback):
    def __init__(self, at):
        self.at = at

    def on_step(self, step, points):
        if step == self.at:
            assert self.agents["a-1"].speaker
            self.stop()


def steps_in(folder):
    return [json.loads(line)["step"] for line in (folder / "history.jsonl").read_text().splitlines()]


def killed(*_):
    raise RuntimeError("killed")


@pytest.fixture
def go(features, tmp_path):
    def go(keys=None, resume=False):
        return train(quick_keys(train=SHORT), keys, data=features, out=tmp_path, resume=resume, quiet=True)

    return go


@pytest.mark.parametrize(("at", "every"), [(5, None), (20, None), (10, 12)])
def test_a_callback_stops_a_run_that_can_then_be_extended(go, tmp_path, at, every):
    keys = {"callbacks": [Stopper(at)]} | ({"generations.every": every} if every else {})
    results = go(keys).results
    assert (results["steps"], results["planned_steps"]) == (at, 20)
    assert steps_in(tmp_path) == list(range(5, at + 1, 5))
    results = go(keys | {"train.steps": 30}, resume=True).results
    assert results["steps"] == 30
    assert results["best_step"] > (24 if every else at)
    assert steps_in(tmp_path) == list(range(5, 31, 5))


def test_a_stop_holds_if_the_run_is_killed_during_its_test(go, monkeypatch):
    keys = {"callbacks": [Stopper(5)]}
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr("refpop.runners.train.results_of", killed)
        go(keys)
    assert go(keys, resume=True).results["steps"] == 5


def test_patience_stops_and_more_of_it_goes_on(go):
    keys = {"train.steps": 100, "agents.0.update_probability": 0}
    assert go(keys | {"train.patience": 1}).results["steps"] == 20
    assert go(keys | {"train.patience": 2}, resume=True).results["steps"] == 30


def test_an_extension_survives_a_kill_and_keeps_the_earlier_run(go, tmp_path, monkeypatch, capsys):
    before = go().results
    assert run_command(tmp_path, command="export") == 0
    corpus = (tmp_path / "export/corpus.jsonl").read_text()
    (tmp_path / "export/metadata.json").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr("refpop.runners.train.results_of", killed)
        run_command("--resume", "--out", tmp_path, "--set", "train.steps=60", "--set", "train.patience=4")
    assert run_command("--resume", "--out", tmp_path) == 0
    assert (before["steps"], results_of(tmp_path)["steps"]) == (20, 60)
    assert steps_in(tmp_path) == list(range(5, 61, 5))
    assert not (tmp_path / "earlier/2").exists()
    assert (tmp_path / "earlier/1/export/corpus.jsonl").read_text() == corpus
    assert not (tmp_path / "export/corpus.jsonl").exists()
    assert (tmp_path / "export/metadata.json").read_text() == "mine"
    earlier = Run(tmp_path / "earlier/1")
    assert list(earlier.cross_play().values()) == [pair["accuracy"] for pair in before["test"]["pairs"]]
    assert run_command("--resume", "--out", tmp_path, "--set", "train.steps=40") == 2
    assert "only be made longer" in capsys.readouterr().err


def test_a_run_of_epochs_takes_more_steps(go):
    steps = go({"train.epochs": 2}).results["steps"]
    with pytest.raises(InputError, match="longer"):
        go({"train.steps": steps - 1}, resume=True)
    assert go({"train.steps": steps + 1}, resume=True).results["steps"] == steps + 1


def test_format_1_goes_on_from_its_best_checkpoint_if_it_has_no_other(photos, tmp_path, capsys):
    run = shutil.copytree(Path(__file__).parent / "format_1/finished", tmp_path / "run")
    before = results_of(run)
    assert run_command("--resume", "--out", run, "--data", photos, "--set", "train.steps=130") == 0
    assert f"Resuming after step {before['best_step']}" in capsys.readouterr().out
    assert results_of(run)["steps"] == 130
    assert Run(run).config.game.distractors == Run(run / "earlier/1").config.game.distractors == "batch"
    assert Run(run / "earlier/1").results == before


def test_writing_and_locking_leave_the_users_hidden_files(tmp_path, monkeypatch):
    mine = [tmp_path / ".a[1].partial", tmp_path / ".lock"]
    for file in mine:
        file.write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr(os, "fsync", killed)
        write_atomically(tmp_path / "a[1]", b"lost")
    with hold(tmp_path):
        write_atomically(tmp_path / "a[1]", b"kept")
        with pytest.raises(InputError, match="another run"), hold(tmp_path):
            pass
    assert [file.read_text() for file in mine] == ["mine", "mine"]
    assert list(tmp_path.glob("*.partial")) == mine[:1]
