"""A run folder from elsewhere imports nothing until the user says so."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from helpers import quick_keys, run_command

from refpop.common.cache import CHECKSUMS, hash_file
from refpop.common.errors import InputError
from refpop.runners.api import Run, train
from refpop.runners.config import own_parts

PARTS = """
from os import getcwd
open("imported", "w").close()

def size(corpus, scale=1):
    import trust_sibling
    return trust_sibling.ONE * scale
"""


@pytest.fixture
def become_another_user(tmp_path, monkeypatch):
    def become(name):
        monkeypatch.setenv("REFPOP_STATE", str(tmp_path / name))
        monkeypatch.setattr(own_parts, "_REMEMBERED", set())
        forget_imports()

    return become


def forget_imports():
    for module in ("trust_parts", "trust_sibling"):
        sys.modules.pop(module, None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture
def run(features, tmp_path, monkeypatch, become_another_user):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    become_another_user("author")
    Path("trust_parts.py").write_text(PARTS)
    Path("trust_sibling.py").write_text("ONE = 1.0")
    keys = quick_keys(metrics=[{"type": "trust_parts:size", "scale": 2}], train={"steps": 1})
    Path("c.yaml").write_text(yaml.safe_dump(keys))
    assert run_command("--agents=c.yaml", "--data", features, "--out=run") == 0
    forget_imports()
    return project / "run"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_every_route_waits_for_trust_which_is_given_once(run, features, become_another_user, capsys):
    become_another_user("reader")
    plain = train(quick_keys(train={"steps": 1}), data=features, out="plain", quiet=True).folder.path
    routes = [(command, run) for command in ("evaluate", "report", "export", "newcomer")]
    routes += [("evaluate", plain, "--against", run), ("train", "--resume", "--out", run)]
    routes += [("train", "--agents", run / "config.yaml"), ("check", run / "config.yaml")]
    for command, *arguments in routes:
        assert run_command(*arguments, command=command) == 2
        assert "trust_parts:size" in capsys.readouterr().err
    for opening in (lambda: Run(run), lambda: train(run / "config.yaml", out=run, resume=True)):
        with pytest.raises(InputError, match="trust=True"):
            opening()
    assert not Path("imported").exists()
    assert run_command(run, "--trust", command="export") == 0
    become_another_user("reader")
    assert Run(run).names == ["a-1", "a-2"]


def test_own_runs_open_when_moved_or_edited_but_not_with_other_options_or_other_code(
    run, tmp_path, monkeypatch, become_another_user
):
    become_another_user("author")
    moved = shutil.copytree(run.parent, tmp_path / "moved")
    edit(run.parent / "trust_parts.py", "scale=1", "scale=3")
    Run(run)
    monkeypatch.chdir(moved)
    Run("run")
    edit(moved / "trust_parts.py", "scale=1", "scale=4")
    edit(run / "config.yaml", "scale: 2", "scale: 5")
    with pytest.raises(InputError, match="trust=True"):
        Run("run")
    monkeypatch.chdir(run.parent)
    with pytest.raises(InputError, match="trust=True"):
        Run(run)


def test_the_working_directory_answers_no_librarys_import(run):
    Path("trust_optional.py").write_text("")
    own_parts.load_part("trust_parts:size", "metrics")(None)
    assert str(Path.cwd()) not in sys.path
    assert importlib.util.find_spec("trust_optional") is None


def test_a_run_of_format_1_opens_on_evidence_that_it_is_the_users_own(
    run, tmp_path, monkeypatch, become_another_user
):
    become_another_user("upgrader")
    monkeypatch.setenv("REFPOP_CACHE", str(tmp_path / "cache"))
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"format": 1}))
    with pytest.raises(InputError, match="trust=True"):
        Run(run)
    (entry := tmp_path / "cache/scalings" / ("0" * 32)).mkdir(parents=True)
    (entry / CHECKSUMS).write_text(json.dumps({"w": hash_file(run / "encoders/scaling-0.safetensors")}))
    Run(run)
    shutil.rmtree(entry)
    own_parts.load_part("trust_parts:size", "metrics")
    Run(run)
    config = (run / "config.yaml").read_text()
    for borrowed in (
        "os:getcwd",
        "trust_parts:getcwd",
        "json:dumps",
        ".up:size",
        "refpop.common.cache:cache_root",
    ):
        (run / "config.yaml").write_text(config.replace("trust_parts:size", borrowed))
        with pytest.raises(InputError, match="trust=True"):
            Run(run)


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:.", "timm:resnet18", "resnet18.a1:x"])
def test_a_runs_backbone_can_only_be_one_of_timms_own(run, name):
    keys = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(keys | {"vision": {"backbone": name}}))
    with pytest.raises(InputError, match=r"vision\.backbone"):
        Run(run, trust=True)
    assert run_command("--resume", "--out", run) == 2
