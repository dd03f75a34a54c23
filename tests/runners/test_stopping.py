"""Signals, a closed screen, and a study's workers."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch
import yaml
from distributed import LocalCluster
from helpers import quick_keys, results_of, run_command
from safetensors.torch import load_file

from refpop.common.errors import InputError
from refpop.runners.api import Callback, train
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.folder import RunFolder, hold
from refpop.runners.study import workers
from refpop.runners.study.jobs import Job

ENDLESS = {"steps": 100_000, "batch_size": 8, "log_every": 1, "validate_every": 100_000}


class Signals(Callback):
    number = None

    def on_step(self, step, points):
        if step == 10 and self.number:
            signal.raise_signal(self.number)


@pytest.mark.parametrize(
    ("number", "before", "status", "step"),
    [
        (signal.SIGTERM, signal.SIG_DFL, 143, 10),
        (signal.SIGHUP, signal.SIG_DFL, 143, 10),
        (signal.SIGHUP, signal.SIG_IGN, 0, 20),
    ],
    ids=["term", "hup", "nohup"],
)
def test_a_signal_saves_the_step_that_it_came_in(
    features, tmp_path, monkeypatch, number, before, status, step
):
    keys = quick_keys(callbacks=[f"{__name__}:Signals"], train={"steps": 20})
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(keys))
    monkeypatch.setattr(Signals, "number", number)
    earlier = signal.signal(number, before)
    try:
        assert (
            run_command("--agents", tmp_path / "c.yaml", "--data", features, "--out", tmp_path / "run")
            == status
        )
    finally:
        assert signal.signal(number, earlier) == before
    assert load_file(tmp_path / "run/checkpoints/last.safetensors")["marks.step"] == step


def test_a_run_ends_well_with_nobody_reading(features, tmp_path, monkeypatch):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(quick_keys(train={"steps": 2})))
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert (
            run_command("--agents", tmp_path / "c.yaml", "--data", features, "--out", tmp_path / "run") == 0
        )
    assert results_of(tmp_path / "run")["steps"] == 2


@pytest.mark.parametrize(
    ("gpus", "device", "count", "devices"),
    [
        (0, "auto", 16, ["auto"] * 4),
        (1, "auto", 2, ["auto"] * 4),
        (3, "cuda", 6, ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]),
        (3, "cuda:1", 2, ["cuda:1"] * 4),
        (3, "cpu", 16, ["cpu"] * 4),
    ],
)
def test_each_gpu_gets_its_share_of_workers(monkeypatch, tmp_path, gpus, device, count, devices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.mps, "device_count", lambda: 0)
    monkeypatch.setattr(workers, "cores", lambda: 16)
    job = Job("c", 0, {"device": device}, RunFolder(tmp_path), ())
    assert (workers.default_workers([job], room=99), workers.default_workers([job], room=1)) == (count, 1)
    assert [workers.on_its_gpu(job, worker).config["device"] for worker in range(4)] == devices


def test_resuming_a_study_refuses_to_start_another(features, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "refpop.runners.study.running.on_processes", lambda jobs, _: ((job, "not run") for job in jobs)
    )
    keys = {"base": quick_keys(train={"steps": 1}), "seeds": 1, "grid": {"game.vocab_size": [4]}}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(keys))

    def refusal(*more):
        capsys.readouterr()
        return run_command("s.yaml", "--data", features, *more, command="study"), capsys.readouterr().err

    assert run_command("s.yaml", "--data", features, command="check") == 0
    assert run_command("s.yaml", "--data", features, "--set=game.distractors=999", command="check") == 2
    assert "found no study" in refusal("--resume")[1]
    assert refusal()[0] == 1
    (run,) = yaml.safe_load((tmp_path / "runs/s/study.json").read_text())["runs"]
    train(
        keys["base"],
        {"game.vocab_size": 4},
        data=features,
        out=tmp_path / "runs/s" / run["folder"],
        quiet=True,
    )
    assert "train.steps was 1 and is now 2" in refusal("--resume", "--set=train.steps=2")[1]
    assert refusal("--resume")[0] == 0


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def is_free(folder):
    try:
        with hold(folder):
            return True
    except InputError:
        return False


def stop_an_endless_study(features, folder, number, *options):
    keys = {"base": quick_keys(train=ENDLESS), "seeds": 1, "grid": {"game.vocab_size": [4]}}
    (folder / "s.yaml").write_text(yaml.safe_dump(keys))
    command = [sys.executable, "-c", "from refpop.runners.cli import main; main()", "study", "s.yaml"]
    with subprocess.Popen(
        [*command, f"--data={features}", *options], cwd=folder, stderr=subprocess.PIPE
    ) as study:
        try:
            wait_until(lambda: any(file.stat().st_size for file in folder.rglob("history.jsonl")))
            study.send_signal(number)
            assert (study.communicate(timeout=60)[1], study.returncode) == (b"", 128 + number)
        finally:
            study.kill()
    (history,) = folder.rglob("history.jsonl")
    wait_until(lambda: is_free(history.parent))
    step = load_file(history.parent / "checkpoints/last.safetensors")["marks.step"]
    assert 0 < step == len(history.read_text().splitlines()) < ENDLESS["steps"]


@pytest.mark.slow
def test_a_terminated_study_stops_its_workers_with_a_checkpoint(features, tmp_path):
    stop_an_endless_study(features, tmp_path, signal.SIGTERM)


@pytest.mark.slow
def test_after_ctrl_c_a_clusters_tasks_save_and_unlock(features, tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        stop_an_endless_study(features, tmp_path, signal.SIGINT, f"--cluster={cluster.scheduler_address}")


def test_names_are_shown_as_typed_but_cannot_move_or_reorder_text(capsys):
    Terminal().say("a\u00a0b \U0001f469\u200d\U0001f52c \x1b[2J\u202e\u2066\n\udcff")
    assert capsys.readouterr().out == "a\u00a0b \U0001f469\u200d\U0001f52c \\x1b[2J\\u202e\\u2066\\n\\udcff\n"
