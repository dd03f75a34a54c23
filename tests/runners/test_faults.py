"""Full disks, shared caches, an unreachable hub, and input past the limits."""

import errno
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from helpers import ROOT, quick_keys, results_of, run_command
from safetensors.torch import load_file

from refpop.common.cache import cached
from refpop.runners.api import Callback, train

ANCHORS = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))
HUGE = "agents: [{count: 1000, sender: {hidden: 4096}, receiver: {hidden: 4096}}]"


def test_a_full_disk_loses_no_checkpoint(features, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    class FillsTheDisk(Callback):
        room = False

        def on_step(self, step, points):
            if step == 40 and not self.room:
                monkeypatch.setattr(os, "fsync", full)

    keys, out = quick_keys(callbacks=[FillsTheDisk]), tmp_path / "run"
    with pytest.raises(OSError, match=r"No space left.*checkpoints"):
        train(keys, data=features, out=out, quiet=True)
    monkeypatch.undo()
    assert [load_file(file)["marks.step"] for file in (out / "checkpoints").iterdir()] == [30, 30]
    FillsTheDisk.room = True
    resumed = train(keys, data=features, out=out, resume=True, quiet=True)
    assert resumed.results == train(keys, data=features, out=tmp_path / "unbroken", quiet=True).results


def test_those_who_want_one_cache_entry_at_once_build_it_once(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "a").write_text("whole")

    def read(_):
        return (cached("tables", str(tmp_path), build) / "a").read_text()

    with ThreadPoolExecutor(4) as threads:
        assert (list(threads.map(read, range(4))), len(builds)) == (["whole"] * 4, 1)


def test_the_cache_is_measured_and_cleared_and_other_files_stay(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path))
    entry = cached("images", "key", lambda folder: (folder / "a").write_bytes(bytes(2_500_000)))
    (mine := tmp_path / "images" / "holiday.jpg").touch()
    assert run_command(command="cache") == 0
    assert "2.5 MB  images" in capsys.readouterr().out
    assert entry.exists()
    assert run_command("--clear", command="cache") == 0
    assert list(tmp_path.glob("*/*")) == [mine]


@pytest.mark.slow
def test_a_run_rebuilds_every_kind_of_damaged_entry(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "cache"))
    keys = quick_keys(data={"views": 1}, vision={"backbone": "small", "image_size": 16}, train={"steps": 5})
    train(keys, data=photos, out=tmp_path / "first", quiet=True)
    for file in (tmp_path / "cache").glob("*/*/*"):
        if file.name != "checksums.json":
            file.write_bytes(file.read_bytes()[:-9] + b"damaged!!")
    assert train(keys, data=photos, out=tmp_path / "second", quiet=True).results == results_of(
        tmp_path / "first"
    )


@pytest.mark.slow  # the hub's client tries for half a minute
def test_an_unreachable_hub_says_how_to_use_local_weights(photos, tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{ours.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        hub |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "REFPOP_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, ROOT / "runners/population.py", "--agents=configs/quick.yaml"]
        done = subprocess.run(
            [*command, f"--data={photos}"], cwd=tmp_path, env=os.environ | hub, capture_output=True, text=True
        )
    assert done.returncode == 2
    assert "--set vision.weights=PATH" in done.stderr.splitlines()[-1]
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2_000_001, "2,000,000 bytes"),
        (ANCHORS, "200,000 values"),
        ("a: &a [*a]", "20 levels"),
        ("agents: [{count: 1000}, {name: b, count: 25}]", "limit of 1024"),
        (HUGE, "GB of memory; use fewer agents"),
    ],
    ids=["bytes", "values", "nesting", "agents", "memory"],
)
def test_input_past_a_limit_is_refused_before_any_work(text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(text)
    assert run_command("--agents", "c.yaml") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "command", ["train --agents=configs/mixed.yaml", "listeners --config=configs/listeners.yaml"]
)
def test_a_disk_that_is_too_small_is_refused_before_any_work(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("refpop.runners.config.limits._free", lambda path: 2_000_000)
    name, option = command.split()
    assert run_command(option, f"--out={tmp_path / 'run'}", command=name) == 2
    assert "has 2 MB free" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_diverging_run_names_its_agent_and_leaves_no_results(features, tmp_path, capsys):
    keys = quick_keys(agents=[{"name": "calm"}, {"name": "wild", "learning_rate": 1e30}])
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(keys))
    assert run_command("--agents", tmp_path / "c.yaml", "--data", features, "--out", tmp_path / "run") == 2
    assert "'wild'" in capsys.readouterr().err
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_under_tensorboard_names_the_file_in_one_line(
    features, tmp_path, monkeypatch, capsys
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", full)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(quick_keys()))
    assert run_command("--agents", tmp_path / "c.yaml", "--data", features, "--out", tmp_path / "run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"No space left on device: '{tmp_path / 'run' / 'events'}" in line
