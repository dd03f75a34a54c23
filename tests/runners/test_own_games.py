"""A user's game, loss term or player gets a whole run, and every command on it."""

import json

import numpy as np
import pytest
import torch
import yaml
from helpers import events_of, quick_keys, results_of, run_command
from own_parts import Margin, Unstackable, Unteachable, example

from refpop.common.errors import InputError
from refpop.envs.partners import Partner
from refpop.runners.api import Callback, Run, check, evaluate, train
from refpop.runners.report.page import report
from refpop.runners.report.summaries import summarise_population
from refpop.runners.report.terminal import Terminal

RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(12, 16))  # those of `write_features`


def class_of(features):
    return np.square(features[..., None, :] - CENTRES).sum(-1).argmin(-1)


def namer(features, last=0):
    return [class_of(features), last]


def pointer(observations):
    return (class_of(observations["candidates"]) == observations["message"][:, :1]).argmax(1)


POINTER = Partner(pointer)


def frugal(outcome, weight=0.01):
    return weight * outcome.message.lengths


class Crash(Callback):
    armed = False

    def on_step(self, step, points):
        if Crash.armed and step == 70:
            Crash.armed = False
            raise ZeroDivisionError


def resumes_exactly(keys, features, tmp_path):
    keys |= {"callbacks": Crash}
    whole = train(keys, data=features, out=tmp_path / "whole", quiet=True)
    Crash.armed = True
    with pytest.raises(ZeroDivisionError):
        train(keys, data=features, out=tmp_path / "resumed", quiet=True)
    resumed = train(keys, data=features, out=tmp_path / "resumed", resume=True, quiet=True)
    assert resumed.results == whole.results
    assert resumed.folder.checkpoint("last").read_bytes() == whole.folder.checkpoint("last").read_bytes()


def naming_keys():
    keys = quick_keys(generations={"every": 50, "among": "b", "imitate": True, "imitation_steps": 20})
    keys["game"] |= {"type": "own_parts:Naming", "weight": 2}
    keys["train"] |= {"steps": 100}
    a = {"name": "a", "listener_model": True, "sender_losses": frugal}
    return keys | {"agents": [a, {"name": "b", "learner": "reinforce"}]}


def scripted_keys():
    keys = quick_keys()
    keys["game"] |= {"variable_length": False}
    keys["train"] |= {"steps": 200, "learning_rate": 0.005}
    return keys | {
        "agents": [
            {"name": "a"},
            {"name": "namer", "roles": "sender", "player": {"type": f"{__name__}:namer", "last": 3}},
            {"name": "pointer", "roles": "receiver", "player": f"{__name__}:POINTER"},
        ]
    }


def test_a_game_gets_results_curves_and_a_report(features, tmp_path):
    run = train(naming_keys(), data=features, out=tmp_path / "run", quiet=True)
    test = run.results["test"]
    assert test["accuracy"] > 0.6
    assert run.results["chance"] == test["controls"]["shuffled_messages"] < 0.12
    assert 0.5 < test["readings"]["confidence"] <= 1
    assert "a" in test["listener_models"]
    assert {"all/confidence", "all/sender_loss_frugal"} <= set(events_of(run.folder.path).Tags()["scalars"])
    with pytest.raises(InputError, match="never learned to pick"):
        run.receiver("a")
    page = report(run).read_text()
    assert "blank messages" in page
    assert "mean confidence" in page
    assert not any(text in page for text in ("Play as the receiver", "class naming", "same class"))


@pytest.mark.slow
def test_scripts_teach_an_agent_their_language(features, tmp_path):
    run = train(scripted_keys(), data=features, out=tmp_path / "run", quiet=True)
    assert min(pair["accuracy"] for pair in run.results["test"]["pairs"]) > 0.65  # naming the class wins 0.82
    assert run.results["language"]["senders"]["namer"]["distinct_messages"]["value"] == 12
    assert "Play as the receiver" in report(run).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("keys", [naming_keys, scripted_keys])
def test_every_command_works(keys, features, tmp_path):
    resumes_exactly(keys(), features, tmp_path)
    out = tmp_path / "whole"
    assert evaluate(Run(out))["accuracy"] == pytest.approx(results_of(out)["test"]["accuracy"])
    for command in ("evaluate", "export"):
        assert run_command(out, command=command) == 0
    for role, least in (("sender", 0.3), ("receiver", 0.7)):  # chance is 1 in 12, or 1 in 6
        assert (
            run_command(out, f"--role={role}", "--steps=150", f"--out={out / role}", command="newcomer") == 0
        )
        assert (
            json.loads((out / role / "newcomer.json").read_text())["with_population"]["test_accuracy"] > least
        )


@pytest.mark.slow
def test_a_study_varies_a_games_option(features, tmp_path):
    base = quick_keys(data={"path": str(features)})
    base["game"] |= {"type": "own_parts:Naming"}
    (tmp_path / "s.yaml").write_text(
        yaml.safe_dump({"base": base, "seeds": 1, "grid": {"game.weight": [0, 1]}})
    )
    assert run_command(tmp_path / "s.yaml", f"--out={tmp_path / 'out'}", "--workers=1", command="study") == 0
    runs = [path.parent for path in (tmp_path / "out").rglob("results.json") if "runs" in path.parts[-4:]]
    idle, taught = sorted(results_of(run)["test"]["accuracy"] for run in runs)
    assert idle < 0.3 < 0.6 < taught


@pytest.mark.slow
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_an_sb3_policy_plays_with_a_population(role, features, tmp_path):
    from stable_baselines3 import PPO

    from refpop.envs.sb3 import PointerPolicy, SoloVecEnv, policy_partner

    partner = POINTER if role == "sender" else namer
    channel = {"vocab_size": 12, "max_length": 2, "variable_length": False}
    env = SoloVecEnv(role, num_envs=512, data=features, partner=partner, **channel)
    policy = "MlpPolicy" if role == "sender" else PointerPolicy
    model = PPO(policy, env, 5e-3, n_steps=4, batch_size=512, n_epochs=4, seed=0).learn(40_000)
    keys, other = scripted_keys(), "receiver" if role == "sender" else "sender"
    keys["agents"] = [
        {"name": "ppo", "roles": role, "player": policy_partner(model)},
        {"name": "gumbel", "roles": other},
        {"name": "reinforce", "roles": other, "learner": "reinforce"},
    ]
    run = train(keys, {"train.steps": 300}, data=features, out=tmp_path / "run", quiet=True)
    assert min(pair["accuracy"] for pair in run.results["test"]["pairs"]) > 0.6
    assert report(run).exists()


@pytest.mark.slow
def test_pick_and_describe_work_with_a_subclass_and_a_receiver_that_is_no_dot_product(photos, tmp_path):
    changes = {
        "data.views": 2,
        "vision": {"backbone": "small", "image_size": 32},
        "game.type": Margin,
        "game.margin": 3,
        "evaluation.distractors": 3,
        "agents.a.receiver": example("own_scorer", "Nearest"),
    }
    run = train(quick_keys(), changes, data=photos, out=tmp_path / "run", quiet=True)
    assert run.results["chance"] == 0.25
    files = [folder / "0.png" for folder in sorted(photos.iterdir())]
    assert [run.pick("a-2", run.describe("a-1", file), files) for file in files] == [0, 1, 2, 3]


def test_a_partner_hears_the_rewards_of_training_alone(features, tmp_path):
    heard = []
    keys = scripted_keys()
    keys["agents"][1:] = [
        {
            "name": "p",
            "roles": "receiver",
            "player": Partner(pointer, learn=lambda *given: heard.append(given)),
        }
    ]
    train(keys, {"train.steps": 3}, data=features, out=tmp_path / "run", quiet=True)
    assert len(heard) == 3
    observations, choices, rewards = heard[0]
    assert (pointer(observations) == choices).all()
    assert rewards.shape == (48,)


def test_roles_that_no_games_join_are_named(features, tmp_path, capsys):
    keys = quick_keys(
        agents=[{"name": name} for name in "abc"], pairing={"held_out": [["a", "b"], ["b", "a"]]}
    )
    run = train(keys, {"train.steps": 4}, data=features, out=tmp_path / "run", quiet=True)
    assert run.results["test"]["unconnected_pairs"] == [["a", "b"], ["b", "a"]]
    summarise_population(run.results, Terminal())
    assert "No chain of games joins a to b, b to a" in capsys.readouterr().out


def constant(outcome):
    return torch.ones(len(outcome.cost))


def ragged(outcome):
    return outcome.output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"game.type": Unteachable}, "receiver could not learn.*receiver.choose"),
        ({"game.type": Unstackable}, "says that it is stackable"),
        ({"game.type": Margin, "game.margn": 1}, r"did you mean 'margin'.*margin=1.0, distractors='batch'"),
        ({"agents.a.receiver_losses": constant}, "constant has no gradient"),
        ({"agents.a.sender_losses": ragged}, r"ragged.*made-up features, in batches of 48"),
        ({"agents.a.sender_losses": {"type": frugal, "w": 1}}, r"its options: weight=0.01"),
    ],
)
def test_the_check_says_what_is_wrong(features, changes, message):
    with pytest.raises(InputError, match=message):
        check(quick_keys(), changes, data=features)
