import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from helpers import ROOT, events_of, results_of, run_command
from safetensors.torch import load_file

from refpop.runners.config.reading import load_config
from refpop.runners.config.schema import Config

TINY = """
data: {views: 2}
vision: {backbone: small, image_size: 32}
game: {vocab_size: 8, max_length: 3}
train: {steps: 90, batch_size: 16, validate_every: 30, log_every: 5}
evaluation: {validation_games: 200, test_games: 200}
agents: [{name: "[red]$a_{$", count: 2}, {name: ../b, encoder: protopnet, learner: reinforce}]
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, photos):
    """The arguments of a quick run, less its folder."""
    config = tmp_path_factory.mktemp("config") / "tiny.yaml"
    config.write_text(TINY)
    return ["--agents", config, "--data", photos]


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert run_command(*tiny, "--out", out) == 0
    return out


def curve(folder, tag):
    return [(point.step, point.value) for point in events_of(folder).Scalars(tag)]


def test_the_mixed_population_learns_to_talk(mixed_run):
    results = results_of(mixed_run)
    test = results["test"]
    assert (results["format"], results["chance"], results["skipped_files"]) == (2, 1 / 6, [])
    assert test["accuracy"] > 0.75
    assert test["controls"]["shuffled_messages"] == pytest.approx(1 / 6, abs=0.03)
    assert len(test["pairs"]) == 12
    assert all(pair["trained_together"] and pair["accuracy"] > 0.6 for pair in test["pairs"])
    assert all(report["accuracy"] > 0.85 for report in results["encoders"].values())
    assert results["encoders"]["conv"]["concept_auc"] is None
    assert results["encoders"]["cw"]["concept_auc"] > 0.9


def test_the_results_measure_each_language_against_luck(mixed_run):
    language = results_of(mixed_run)["language"]
    for name in ("topsim", "topsim_shared", "dissim"):
        scored = language["senders"]["cw"][name]
        assert scored["value"] > 0.1 > 0.03 > abs(scored["baseline"])
    assert language["senders"]["conv"]["dissim"] == {
        "value": None,
        "undefined": "this encoder has no concepts",
    }
    assert language["similarity"]["value"] > language["similarity"]["baseline"]


def test_tensorboard_holds_curves_pictures_and_the_config(mixed_run):
    tags = events_of(mixed_run).Tags()
    wanted = ["loss", "accuracy", "entropy", "temperature", "message_length", "games_per_second"]
    assert {f"all/{name}" for name in wanted} <= set(tags["scalars"])
    pictures = {
        "cross_play/validation",
        "cross_play/test",
        "games/test",
        "vocabulary/conv",
        "prototypes/proto",
    }
    assert pictures | {"concepts/cw"} <= set(tags["images"])
    assert {"language/topsim", "language/dissim", "language/language_similarity"} <= set(tags["scalars"])
    assert len(list((mixed_run / "figures").glob("*.png"))) == 7
    assert tags["tensors"] == ["config/text_summary"]
    manual = (ROOT / "docs/runs.md").read_text()
    for tag in tags["scalars"]:
        assert f"`{tag}`" in manual or f"`{tag.partition('/')[0]}/" in manual
    assert load_config(Config, mixed_run / "config.yaml").train.steps == 120


def test_the_checkpoint_is_the_one_that_validation_chose(unbroken):
    best_value, best_step = max((value, step) for step, value in curve(unbroken, "all/validation_accuracy"))
    results = results_of(unbroken)
    assert (results["best_step"], results["validation"]["accuracy"]) == (best_step, pytest.approx(best_value))
    assert load_file(unbroken / "checkpoints/best.safetensors")["marks.step"] == best_step


def test_a_second_run_skips_to_the_game_in_a_folder_of_its_own(tiny, unbroken, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("refpop.agents.encoders.lessons.Lessons.load")
    assert run_command(*tiny) == run_command(*tiny, "--set", "train.steps=1") == 0
    first, second = sorted((tmp_path / "runs").iterdir(), key=lambda run: -results_of(run)["best_step"])
    assert results_of(first) == results_of(unbroken)
    assert sum(pair["trained_together"] for pair in results_of(second)["test"]["pairs"]) == 3
    screen = capsys.readouterr().out
    assert "│ [red]$a_{$-1" in screen
    assert f"tensorboard --logdir runs/{first.name}" in screen


def test_ctrl_c_saves_and_the_run_resumes_without_its_cache(tiny, unbroken, tmp_path, monkeypatch):
    out = tmp_path / "run"
    history = out / "history.jsonl"
    with subprocess.Popen([sys.executable, ROOT / "runners/population.py", *tiny, "--out", out]) as process:
        while process.poll() is None and not (history.exists() and b'"step": 40' in history.read_bytes()):
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert load_file(out / "checkpoints/last.safetensors")["marks.step"] >= 40
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "empty"))
    monkeypatch.delattr("refpop.agents.encoders.lessons.Lessons.train")
    assert run_command("--resume", "--out", out) == 0
    assert results_of(out) == results_of(unbroken)
    assert curve(out, "all/loss") == curve(unbroken, "all/loss")


def test_a_run_folder_is_never_overwritten(tiny, unbroken, photos, tmp_path, capsys):
    before = {path: path.read_bytes() for path in unbroken.rglob("*.*") if path.name != ".lock"}
    fewer = shutil.copytree(photos, tmp_path / "fewer")
    (fewer / "red" / "0.png").unlink()
    for extra, message in [
        ([], "is not empty; add --resume"),
        (["--resume", "--seed", "1"], "seed was 0 and is now 1"),
        (["--resume", "--data", fewer], "80 images then, 79 now"),
    ]:
        assert run_command(*tiny, "--out", unbroken, *extra) == 2
        assert message in capsys.readouterr().err
    with FileLock(unbroken / ".lock"):
        assert run_command(*tiny, "--out", unbroken, "--resume") == 2
    assert "another run is using" in capsys.readouterr().err
    assert run_command(*tiny, "--out", unbroken, "--resume") == 0
    assert before == {path: path.read_bytes() for path in before}


def test_a_damaged_checkpoint_or_a_later_format_is_named(unbroken, tmp_path, capsys):
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    (copy / "results.json").unlink()
    (copy / "checkpoints/last.safetensors").write_bytes(b"cut short")
    assert run_command("--resume", "--out", copy) == 2
    assert "last.safetensors' is missing, damaged" in capsys.readouterr().err
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    assert run_command("--resume", "--out", copy) == 2
    assert "format 99" in capsys.readouterr().err


def test_a_crowd_is_summarised_by_kind_and_broken_files_are_named(tiny, photos, tmp_path, capsys):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "red" / "broken.jpg").write_bytes(b"")
    crowd = ["--set", "agents.0.count=11", "--set", "train.steps=2", "--data", data]
    assert run_command(*tiny, *crowd, "--out", tmp_path / "run") == 0
    screen = capsys.readouterr().out
    assert "Skipped red/broken.jpg: not an image" in screen
    assert "│ convnet " in screen.partition("Test accuracy")[2]
    assert results_of(tmp_path / "run")["skipped_files"] == ["red/broken.jpg"]
