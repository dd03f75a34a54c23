import pickle
from collections import Counter

import numpy as np
import pettingzoo
import pytest
from gymnasium.error import ResetNeeded
from helpers import EXPECTED_WARNINGS, run_pettingzoo_suites

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.datasets.loading import load_images

SETTINGS = [{}, {"senders": 3, "receivers": 2, "rounds": 4, "schedule": "random"}, {"observations": "pixels"}]


def make(kind="aec", **settings):
    return pettingzoo.make(kind, "refpop/referential-v0", **settings)


def indices(images):
    return np.arange(len(images))[:, None]


@EXPECTED_WARNINGS
@pytest.mark.parametrize("settings", SETTINGS)
def test_pettingzoos_own_suites_pass(settings):
    run_pettingzoo_suites("refpop/referential-v0", **settings)


def test_photographs_default_to_pixels_and_each_role_may_see_its_own_way(photos):
    env = make(data=photos, image_size=32)
    env.reset(seed=0)
    target, candidates = env.observe("sender_0"), env.observe("receiver_0")["candidates"]
    assert (candidates.shape, candidates.dtype) == ((6, 32, 32, 3), np.uint8)
    assert sum(np.array_equal(target, candidate) for candidate in candidates) == 1
    env = make(data=photos, split="test", observations={"sender": "pixels", "receiver": indices})
    env.reset(seed=0)
    assert env.observe("sender_0").shape == (48, 48, 3)
    assert np.isin(env.observe("receiver_0")["candidates"], load_images(photos).splits["test"]).all()


def test_everyone_meets_and_each_reward_arrives_once():
    env = make(senders=2, receivers=3, rounds=6, observations=indices)
    env.reset(seed=0)
    met, expected, earned = Counter(), Counter(), Counter()
    for turn, agent in enumerate(env.agent_iter()):
        observation, reward, over, _, info = env.last()
        earned[agent] += reward
        assert info.keys() == {"partner"}
        if over:
            env.step(None)
        elif agent.startswith("sender"):
            sender, target = agent, observation[0]
            env.step([turn % 9 + 1, 0, 7])
        else:
            assert observation["message"].tolist() == [(turn - 1) % 9 + 1, 0, 0]
            assert sender == f"sender_{info['partner']}"
            right = turn % 3 > 0
            met[sender, agent] += 1
            expected.update({sender: right, agent: right})
            env.step(np.argmax((observation["candidates"][:, 0] == target) == right))
    assert list(met.values()) == [2] * 6
    assert earned == expected
    assert earned.total() == 16


def test_state_and_renderings_show_the_game():
    env = make("parallel", observations=indices, render_mode="ansi")
    observations, _ = env.reset(seed=0)
    candidates = observations["receiver_0"]["candidates"][:, 0].tolist()
    target = candidates.index(observations["sender_0"][0])
    env.step({"sender_0": [4, 2, 0]})
    assert env.state().tolist() == [0, *candidates, target, 4, 2, 0]
    env.step({"receiver_0": (target + 1) % 6})
    caption, *lines = env.render().splitlines()
    assert caption.endswith(": 4 2")
    assert (lines[target][-6:], lines[(target + 1) % 6][-6:]) == ("target", "choice")


@pytest.mark.parametrize("action", [[1, 2], [1, 2, 10], [-1, 0, 0], [1.5, 2, 3], None, "abc", [[1, 2, 3]]])
def test_a_message_outside_the_space_is_refused_and_the_turn_stays(action):
    env = make()
    env.reset(seed=0)
    with pytest.raises(InputError, match=r"a message must be integers of shape \(3,\), from 0 to 9"):
        env.step(action)
    assert env.agent_selection == "sender_0"


@pytest.mark.parametrize("action", [6, -1, 0.5, None, [1, 2]])
def test_a_choice_outside_the_space_is_refused(action):
    env = make("parallel")
    env.reset(seed=0)
    env.step({"sender_0": [1, 2, 3]})
    with pytest.raises(InputError, match="a choice must be one integer, from 0 to 5"):
        env.step({"receiver_0": action})


@pytest.mark.parametrize(("kind", "action"), [("aec", [1, 2, 3]), ("parallel", {"sender_0": [1, 2, 3]})])
def test_a_step_before_reset_is_refused(kind, action):
    with pytest.raises(ResetNeeded, match="reset"):
        make(kind).step(action)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observations": "pixel"}, "did you mean 'pixels'"),
        ({"observations": np.zeros((5, 2))}, "one row for each of 3840 images"),
        ({"observations": {"speaker": "pixels"}}, "not a role"),
        ({"split": "valid"}, "did you mean 'val'"),
        ({"render_mode": "rgb"}, "render_mode"),
        ({"receivers": 2, "schedule": lambda *_: [(0, 0), (0, 1)]}, "none twice"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        make(**settings).reset()


@pytest.mark.parametrize("kind", ["aec", "parallel"])
def test_a_pickled_env_plays_on_identically(kind):
    env = make(kind, senders=2, schedule="random")
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    for _ in range(3):
        assert np.array_equal(env.state(), twin.state())
        env.reset()
        twin.reset()
