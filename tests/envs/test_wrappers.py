import numpy as np
import pettingzoo
import pytest
import supersuit
from helpers import EXPECTED_WARNINGS
from pettingzoo.test import api_test, parallel_api_test

from refpop.common.errors import InputError
from refpop.envs.wrappers import equal_spaces

GAMES = {
    "refpop/referential-v0": {"senders": 2, "receivers": 3},
    "refpop/attribute-v0": {"games": 3},
}


@EXPECTED_WARNINGS
@pytest.mark.filterwarnings("ignore:Observation numpy array is all zeros")
@pytest.mark.parametrize("name", GAMES)
def test_spaces_are_equal_and_pettingzoos_suites_pass(name):
    for kind, suite in (("aec", api_test), ("parallel", parallel_api_test)):
        env = equal_spaces(pettingzoo.make(kind, name, **GAMES[name]))
        first, *others = env.possible_agents
        assert all(env.observation_space(agent) == env.observation_space(first) for agent in others)
        assert all(env.action_space(agent) == env.action_space(first) for agent in others)
        suite(env, num_cycles=20)


def test_each_role_sees_and_plays_only_its_own_part():
    settings = {"distractors": 1, "vocab_size": 3, "max_length": 2}
    numbers = {"observations": lambda images: 1 + np.arange(len(images))[:, None]}
    env = equal_spaces(pettingzoo.make("parallel", "refpop/referential-v0", **settings, **numbers))
    seen, _ = env.reset(seed=0)
    _, *candidates, position, _, _ = env.state()
    assert seen["sender_0"].tolist() == [1 + candidates[position], *[0] * 8, 1, 0]
    seen = env.step({"sender_0": [2, 1, 0], "receiver_0": [0, 0, 0]})[0]
    assert seen["receiver_0"].tolist() == [0, 0, 0, 1, 0, 1, 0, *np.add(candidates, 1), 0, 1]
    with pytest.raises(InputError, match=r"an action must be integers of shape \(3,\)"):
        env.step({"receiver_0": 1})
    rewards = env.step({"sender_0": [0, 0, 1 - position], "receiver_0": [0, 0, position]})[1]
    assert rewards == {"sender_0": 1, "receiver_0": 1}


def test_discrete_actions_number_each_roles_own():
    env = equal_spaces(pettingzoo.make("aec", "refpop/referential-v0"), discrete=True)
    env.reset(seed=0)
    env.step(427)
    *_, position, first, second, third = env.state()
    assert (env.action_space("receiver_0").n, first, second, third) == (1000, 4, 2, 7)
    env.step(60 + position)
    assert env.rewards == {"sender_0": 1, "receiver_0": 1}
    with pytest.raises(InputError, match="too many"):
        equal_spaces(pettingzoo.make("aec", "refpop/referential-v0", max_length=30), discrete=True)


@pytest.mark.parametrize("name", GAMES)
def test_supersuits_copies_play_different_games(name):
    env = supersuit.pettingzoo_env_to_vec_env_v1(equal_spaces(pettingzoo.make("parallel", name)))
    env = supersuit.concat_vec_envs_v1(env, 3, base_class="stable_baselines3")
    seen = np.concatenate([env.reset().reshape(3, -1) for _ in range(3)], axis=1)
    assert len(np.unique(seen, axis=0)) == 3
    assert env.step(np.stack([env.action_space.sample() for _ in range(6)]))[0].shape[0] == 6
