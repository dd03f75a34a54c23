import subprocess
import sys

import pytest

REGISTERED = """
assert "refpop/Receiver-v0" in gymnasium.registry and "refpop/attribute-v0" in pettingzoo.parallel_registry
assert type(gymnasium.__loader__).__module__ != "refpop.envs.registration"
"""


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, pettingzoo, refpop.envs",
        "import gymnasium, refpop.envs, pettingzoo",
        "import refpop.envs, importlib.util as u; u.find_spec('gymnasium'); import pettingzoo, gymnasium",
    ],
)
def test_the_ids_are_registered_in_any_order_of_imports(imports):
    run(f"{imports}\nimport sys; assert 'torch' not in sys.modules{REGISTERED}")


def test_the_rules_the_trainer_and_the_commands_load_no_rl_library():
    run("""
import importlib, pkgutil, sys
import refpop.envs.attribute.rules, refpop.envs.channel, refpop.envs.pairing, refpop.envs.partners
import refpop.envs.rules, refpop.runners.api, refpop.runners.cli, refpop.runners.train
for name in ("refpop.agents", "refpop.populations", "refpop.metrics"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        importlib.import_module(module.name)
assert not {"gymnasium", "pettingzoo", "stable_baselines3"} & sys.modules.keys()
""")
