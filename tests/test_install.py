import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, results_of

pytestmark = pytest.mark.slow
USES_THE_ENVS = """
import agents, envs, gymnasium, pettingzoo, refpop.envs, refpop.envs.sb3
assert agents.MINE and envs.MINE and "site-packages" in refpop.envs.__file__
pettingzoo.make("aec", "refpop/referential-v0").reset()
gymnasium.make("refpop/AttributeSpeaker-v0").reset()
"""
SHORT = ["data.max_classes=6", "train.steps=60", "train.batch_size=64"]


def test_a_wheel_and_a_git_url_install_beside_the_users_own_packages(tmp_path):
    home, venv, clone = tmp_path / "home", tmp_path / "venv", tmp_path / "clone"
    for name in ("envs", "agents"):
        (home / name).mkdir(parents=True)
        (home / name / "__init__.py").write_text("MINE = True")

    def call(*command):
        subprocess.run(command, cwd=home, check=True, env={**os.environ, "PYTHONPATH": ""})

    pip, refpop = [venv / "bin/pip", "--quiet"], venv / "bin/refpop"
    call(sys.executable, "-m", "venv", venv)
    call("git", "clone", "--quiet", ROOT, clone)
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
    for name, source in (("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+{clone.as_uri()}")):
        call(*pip, "install", "--no-compile", source)
        call(venv / "bin/python", "-c", USES_THE_ENVS)
        call(refpop, "train", "--agents=configs/mixed.yaml", f"--out={name}", *(f"--set={k}" for k in SHORT))
        assert results_of(home / name)["test"]["accuracy"] > 0.5
        call(refpop, "report", name)
        call(*pip, "uninstall", "--yes", "refpop")
    shutil.rmtree(venv)  # several gigabytes, which pytest would keep
