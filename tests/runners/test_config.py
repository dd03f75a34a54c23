import json
import re
import subprocess
import sys

import pytest
from helpers import ROOT, quick_keys, run_command

from refpop.common.errors import InputError
from refpop.runners.api import check
from refpop.runners.config.reading import dump_config, load_config
from refpop.runners.config.schema import Config

PAIR = "agents: [{name: a, count: 2}]\n"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (PAIR + "game: {distracters: 3}", [], "game: unknown key 'distracters'; did you mean 'distractors'?"),
        (PAIR + "trian: {}", [], "unknown key 'trian'; did you mean 'train'?"),
        (
            "agents: [{encoder: protonet}]",
            [],
            "agents.0.encoder: unknown type 'protonet'; did you mean 'protopnet'?",
        ),
        (
            "agents: [{learner: {temperature: 0}}]",
            [],
            "agents.0.learner.temperature: should be greater than 0",
        ),
        (PAIR + "train: {steps: many}", [], "train.steps: should be a valid integer, not 'many'"),
        (PAIR + "train: {learning_rate: nan}", [], "train.learning_rate: should be a finite number"),
        (PAIR + "game: {sampling: same}", [], "game.sampling: 'same' is unknown; "),
        (PAIR + "seed: 1\nSeed: 2", [], "line 3: the key 'seed' appears twice"),
        (PAIR + "game:\n\tdistractors: 2", [], "use spaces, not tabs"),
        (PAIR + "seed: !!python/object/apply:os.getpid []", [], "could not determine a constructor"),
        (PAIR + "seed: " + "[" * 5000, [], "nested"),
        ("agents: [{name: a}, {name: a}]", [], "2 agents are named 'a'"),
        ("agents: [{name: a}]", [], "needs a sender and another agent's receiver"),
        ("seed: 1", [], "agents: this key is missing"),
        ("", [], "should hold keys"),
        (PAIR, ["--set", "train.steps"], "write it as key=value"),
        (PAIR, ["--set", "agents.b.count=3"], "there is no entry 'b'"),
        (PAIR, ["--data", "nowhere"], "nowhere' does not exist"),
        (PAIR, ["--device", "gpu"], "'gpu' is not a device"),
        (PAIR, ["--device", "cuda:99"], "this machine has no 'cuda:99'"),
        (PAIR, ["--sed", "1"], "--seed"),
        (PAIR + "vision: {backbone: resnet5}", [], "did you mean 'resnet50'?"),
        (PAIR + "vision: {backbone: resnet18, weights: lost.pt}", [], "vision.weights: no file"),
        (PAIR + "vision: {backbone: resnet18, weights: c.yaml}", [], "does not hold weights for 'resnet18'"),
        (PAIR + "evaluation: {distractors: 500}", [], "the 480 images of the val split offer 479"),
        ("agents: [{}, {encoder: {type: protopnet, concepts: 7}}]", [], "use 30 or more, not 7"),
        ("agents: [{}, {encoder: {type: concept_whitening, concepts: 31}}]", [], "use 30 or fewer, not 31"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_gives_one_line_and_no_run_folder(text, arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(text)
    assert run_command("--agents", "c.yaml", *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()


def test_a_config_error_needs_no_heavy_import():
    command = [
        sys.executable,
        "-X",
        "importtime",
        ROOT / "runners/population.py",
        "--agents",
        "configs/mixd.yaml",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("did you mean 'configs/mixed.yaml'?\n")
    assert not re.search(r"\| +(torch|numpy)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_is_saved(tmp_path, encoding):
    clean, saved = tmp_path / "clean.yaml", tmp_path / "saved.yaml"
    clean.write_text("train: {learning_rate: 0.001}\nagents: [{name: 'no', encoder: protopnet, count: 2}]")
    text = "Train: {learning_rate: 1e-3}\r\n\r\ngame:\r\nagents: [{name: no, encoder: ProtoPNet, count: 2}]"
    saved.write_bytes(text.encode(encoding))
    assert load_config(Config, saved) == load_config(Config, clean)


def test_overrides_reach_one_agent_even_through_an_anchor(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text("agents: [&a {name: a, encoder: protopnet, sender: {hidden: 8}}, {<<: *a, name: b}]")
    a, b = load_config(Config, file, ["agents.b.sender.hidden=9", "agents.0.encoder.concepts=50"]).agents
    assert (a.sender.hidden, b.sender.hidden, a.encoder.concepts, b.encoder.concepts) == (8, 9, 50, None)


@pytest.mark.parametrize("name", ["mixed", "cub10"])
def test_shipped_configs_are_found_anywhere_and_survive_a_dump(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(Config, f"configs/{name}.yaml")
    assert len({agent.encoder.type for agent in config.agents}) == 3
    assert len({agent.learner.type for agent in config.agents}) == 2
    (tmp_path / "again.yaml").write_text(dump_config(config))
    assert load_config(Config, "again.yaml") == config


MEASURED = """
import json, sys
from refpop.common.errors import InputError
from refpop.runners.api import train
train(json.loads(sys.argv[1]), data=sys.argv[2], out=sys.argv[3])
print(open("/proc/self/status").read())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_estimate_is_near_the_true_peak(features, tmp_path):
    keys = quick_keys(game={"vocab_size": 2000, "max_length": 30}, train={"steps": 2}, device="cpu")
    command = [sys.executable, "-c", MEASURED, json.dumps(keys), features, tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    estimate = float(re.search(r"about ([\d.]+) GB of memory", printed)[1]) * 1e9
    peak = int(re.search(r"VmHWM:\s+(\d+)", printed)[1]) * 1024
    assert peak / 1.5 < estimate < peak * 1.5


def test_the_longest_messages_of_the_most_symbols_are_refused_on_a_laptop(features, monkeypatch):
    monkeypatch.setattr("refpop.runners.config.limits.memory_limit", lambda: 8e9)
    keys = quick_keys(game={"vocab_size": 10_000, "max_length": 100}, device="cpu")
    check(keys, {"train.batch_size": 16}, data=features)
    with pytest.raises(InputError, match=r"the machine has 8\.0 GB of memory"):
        check(keys, {"train.batch_size": 128}, data=features)
