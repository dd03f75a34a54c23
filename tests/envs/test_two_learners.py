import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from refpop.common.errors import InputError
from refpop.envs.partners import Partner
from refpop.envs.referential.batched import TwoLearnerEnv


def say_the_shape(targets):
    return np.stack([1 + targets[:, :5].argmax(1), 0 * targets[:, 0], 9 + 0 * targets[:, 0]], 1).astype(int)


def find_the_shape(seen):
    return seen["candidates"][np.arange(len(seen["message"])), :, seen["message"][:, 0] - 1].argmax(1)


def test_one_seed_gives_the_games_and_noise_of_the_gymnasium_env():
    ours = TwoLearnerEnv(64, noise=0.2)
    theirs = gymnasium.make_vec("refpop/Receiver-v0", 64, partner=Partner(say_the_shape), noise=0.2)
    targets, expected = ours.reset(seed=4), theirs.reset(seed=4)[0]
    assert targets[0] in ours.observation_spaces["sender"]
    for _ in range(3):
        seen = ours.send(say_the_shape(targets))
        np.testing.assert_equal(seen, expected)
        assert not seen["message"][:, 1:].any()
        targets, rewards = ours.choose(find_the_shape(seen))
        expected, earned, *_ = theirs.step(find_the_shape(seen))
        assert rewards.tolist() == earned.tolist()
        assert 0.3 < rewards.mean() < 0.8


def test_calls_out_of_turn_and_bad_actions_are_refused_and_lose_nothing():
    env = TwoLearnerEnv(2, render_mode="ansi")
    with pytest.raises(ResetNeeded, match=r"call reset\(\) before send\(\)"):
        env.send([[1, 2, 3]] * 2)
    env.reset(seed=0)
    with pytest.raises(InputError, match=r"call send\(\) before choose\(\)"):
        env.choose([0, 0])
    with pytest.raises(InputError, match=r"a message must be integers of shape \(2, 3\)"):
        env.send([1, 2, 3])
    env.send([[1, 2, 3], [4, 5, 0]])
    with pytest.raises(InputError, match="from 0 to 5"):
        env.choose([0, 6])
    env.choose([0, 5])
    caption, *lines = env.render(1).splitlines()
    assert (caption[-5:], lines[5][-6:]) == (": 4 5", "choice")
