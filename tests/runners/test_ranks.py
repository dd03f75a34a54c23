"""Several ranks, which meet on loopback, give what one process gives."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
import yaml
from helpers import ROOT, results_of, run_command
from ranks_cases import KEYS, cases
from safetensors.torch import load_file
from torch import nn

from refpop.agents.agent import Agent
from refpop.agents.perception import Network
from refpop.envs.channel import Channel
from refpop.runners.api import InputError, listeners, study, train
from refpop.runners.ranks.roles import Roles, can_travel

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
POPULATION = ROOT / "runners" / "population.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@contextmanager
def ranks(count, *arguments, caches=None):
    """The processes that torchrun would start."""
    shared = os.environ | LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(count)}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=shared
            | {"RANK": str(rank), "OMP_NUM_THREADS": "1"}
            | ({"REFPOP_CACHE": str(caches / str(rank))} if caches else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def ending(processes):
    """What rank 0 printed, and its status. The others must end well, and in silence."""
    printed = [process.communicate(timeout=240)[0] for process in processes]
    assert [(p.returncode, text) for p, text in zip(processes[1:], printed[1:], strict=True)] == [(0, "")] * (
        len(processes) - 1
    ), printed[0]
    return printed[0], processes[0].returncode


def assert_alike(one, other):
    weights, theirs = (load_file(run / "checkpoints" / "last.safetensors") for run in (one, other))
    torch.testing.assert_close(weights, theirs, atol=2e-3, rtol=1e-3)
    histories = [map(json.loads, (run / "history.jsonl").read_text().splitlines()) for run in (one, other)]
    for ours, expected in zip(*histories, strict=True):
        for record in (ours, expected):
            record["points"].pop("all/games_per_second", None)
        assert ours["points"] == pytest.approx(expected["points"], abs=1e-3)
    assert results_of(one)["test"]["accuracy"] == pytest.approx(
        results_of(other)["test"]["accuracy"], abs=1e-3
    )


def test_two_ranks_give_the_figures_of_one_process(features, tmp_path):
    agents = [
        {"name": "a", "listener_model": True},
        {"name": "b", "learner": "reinforce", "update_probability": 0.5},
        {"name": "c"},
    ]
    generations = {"every": 5, "imitate": True, "imitation_steps": 2}
    (file := tmp_path / "keys.yaml").write_text(
        yaml.safe_dump(KEYS | {"agents": agents, "generations": generations})
    )
    arguments = f"--agents={file}", f"--data={features}"
    with ranks(2, POPULATION, *arguments, f"--out={tmp_path / 'two'}") as processes:
        assert run_command(*arguments, f"--out={tmp_path / 'one'}") == 0
        printed, status = ending(processes)
    assert (status, printed.count("among 2 ranks")) == (0, 1), printed
    assert_alike(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_own_parts_players_and_callbacks_do_as_in_one_process(features, tmp_path):
    with ranks(2, ROOT / "tests" / "runners" / "ranks_cases.py", features, tmp_path / "two") as processes:
        for name, keys in cases().items():
            train(KEYS | keys, data=features, out=tmp_path / name, quiet=True)
        printed, status = ending(processes)
    faults = ["this loss fails on rank 1", "a part of your own cannot be sent to the other ranks"]
    assert (status, printed.splitlines()) == (0, [*faults, "played on 0 1"])
    for name in cases():
        assert_alike(tmp_path / "two" / name, tmp_path / name)
    assert results_of(tmp_path / "two" / "own")["steps"] == 8


def test_a_perception_gathers_gradients_from_every_rank_unless_it_keeps_statistics():
    def agent(*layers):
        return Agent.build("a", Network(nn.Sequential(nn.Linear(3, 4), *layers), torch.eye(3)), Channel(4, 2))

    assert not can_travel(agent(nn.BatchNorm1d(4)))
    agents = [agent(), agent()]
    assert can_travel(agents[0])
    for pair in ((0, 1), (1, 0)):
        roles = Roles.of(agents, [pair])
        roles.add_gradients([torch.ones_like(weight) for weight in roles.weights])
    assert {float(weight.grad.mean()) for weight in agents[0].perception.parameters()} == {2}
    assert {float(weight.grad.mean()) for weight in agents[0].speaker.parameters()} == {1}


@pytest.mark.parametrize("command", [listeners, study])
def test_work_that_is_not_shared_is_refused_on_other_ranks(command, monkeypatch):
    for name, value in (LOOPBACK | {"RANK": "1", "WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="on rank 0 alone"):
        command({})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "why"),
    [(["train", "--agents=missing.yaml"], "missing.yaml"), (["study", "any.yaml"], "shares out only train")],
)
def test_bad_input_gives_one_line_and_ends_every_rank(arguments, why):
    with ranks(2, "-c", "from refpop.runners.cli import main; main()", *arguments) as processes:
        printed, status = ending(processes)
    assert (status, len(printed.splitlines())) == (2, 1)
    assert why in printed


@pytest.mark.slow
def test_ranks_without_a_common_cache_share_the_encoders(photos, tmp_path):
    agents = [{"name": "a", "count": 3, "encoder": {"epochs": 0.2}}]
    keys = KEYS | {"agents": agents, "data": {"views": 1}, "vision": {"backbone": "small", "image_size": 32}}
    (file := tmp_path / "keys.yaml").write_text(yaml.safe_dump(keys))
    arguments = f"--agents={file}", f"--data={photos}"
    with ranks(2, POPULATION, *arguments, f"--out={tmp_path / 'two'}", caches=tmp_path) as processes:
        printed, status = ending(processes)
    assert status == 0, printed
    (theirs,), ours = (list(tmp_path.glob(f"{rank}/encoders/*/weights.safetensors")) for rank in (1, 0))
    assert len(ours) == 3
    assert theirs.read_bytes() in [file.read_bytes() for file in ours]
    with ranks(1, POPULATION, *arguments, f"--out={tmp_path / 'one'}") as processes:
        assert ending(processes)[1] == 0
    assert_alike(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_a_run_outlives_signals_and_kills_with_any_number_of_ranks(features, tmp_path):
    # Unlike agents are never stacked, so not even rounding can change a symbol on the way.
    agents = [
        {"name": f"a{size}", "sender": {"hidden": size}, "receiver": {"hidden": size}} for size in (16, 24)
    ]
    keys = KEYS | {"agents": agents, "train": {"steps": 120, "batch_size": 16, "validate_every": 15}}
    (file := tmp_path / "keys.yaml").write_text(yaml.safe_dump(keys))
    given, out = [f"--agents={file}", f"--data={features}"], tmp_path / "run"
    arguments = [*given, f"--out={out}", "--resume"]

    def validated(process):
        assert any(line.startswith("Step") for line in process.stdout)

    with ranks(3, POPULATION, *arguments) as processes:
        validated(processes[0])
        processes[1].send_signal(signal.SIGTERM)
        printed, status = ending(processes)
    assert status == 143, printed
    for victim in (1, 0):
        with ranks(2, POPULATION, *arguments) as processes:
            validated(processes[0])
            processes[victim].kill()
            printed = processes[1 - victim].communicate(timeout=60)[0]
        assert ("error: rank 1 has stopped" in printed) if victim else not printed
    assert not (out / "results.json").exists()
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *torchrun, f"--master-port={free_port()}", POPULATION, *arguments],
        env=os.environ | LOOPBACK,
        check=True,
        timeout=240,
    )
    assert run_command(*given, f"--out={tmp_path / 'one'}") == 0
    assert_alike(out, tmp_path / "one")
