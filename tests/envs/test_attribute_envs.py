import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import EXPECTED_WARNINGS, run_pettingzoo_suites
from stable_baselines3 import PPO
from torchrl.envs import PettingZooWrapper, check_env_specs

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.envs.attribute.rules import simulated_choice
from refpop.envs.sb3 import BatchedVecEnv

BOTH, SPEAKER = "refpop/attribute-v0", "refpop/AttributeSpeaker-v0"


def noisy(images):
    return np.abs(images.attributes - 0.3 * np.random.default_rng(0).random(images.attributes.shape))


@EXPECTED_WARNINGS
def test_the_libraries_own_suites_pass():
    run_pettingzoo_suites(BOTH, games=4)
    check_env(gymnasium.make(SPEAKER, scores={"speaker": noisy}).unwrapped)


def test_torchrl_accepts_it():
    env = PettingZooWrapper(pettingzoo.make("aec", BOTH), use_mask=True, categorical_actions=True)
    check_env_specs(env)
    assert env.rollout(100)["next", "speaker_0", "reward"].abs().sum() == 20


def test_every_env_plays_the_trainers_games():
    settings = {"scores": noisy, "games": 50, "hard_share": 0.5}
    single, batched = gymnasium.make(SPEAKER, **settings), gymnasium.make_vec(SPEAKER, 1, **settings)
    turns, phases = (pettingzoo.make(kind, BOTH, **settings) for kind in ("aec", "parallel"))
    rules = batched.game.rules
    episodes = rules.deal(1, 50, np.random.default_rng(3))
    differences = rules.differences(episodes, slice(None))
    named = np.abs(differences).argmax(-1)
    rewards = rules.play(episodes, slice(None), named)[:, 0]
    assert set(rewards) == {-1, 1}
    for env in (single, batched, turns, phases):
        env.reset(seed=3)
    for game, (attribute,) in enumerate(named):
        seen = turns.last()[0]
        assert np.array_equal(seen["difference"], differences[game, 0])
        assert (
            seen["last_game"].sum()
            == seen["last_game"][named[game - 1, 0]]
            == (rewards[game - 1] if game else 0)
        )
        turns.step(attribute)
        heard = phases.step({"speaker_0": attribute})[0]["listener_0"]
        (choice,) = simulated_choice(heard["message"].sum(), heard["view"], episodes.guess[game])
        turns.step(choice)
        earned = [
            single.step(attribute)[1],
            batched.step([attribute])[1][0],
            phases.step({"listener_0": choice})[1]["speaker_0"],
        ]
        assert [*earned, turns.rewards["speaker_0"]] == [rewards[game]] * 4


def test_a_speaker_is_told_nothing_of_its_listener():
    env = gymnasium.make_vec(SPEAKER, 200, games=3)
    first, info = env.reset(seed=0)
    seen, rewards, _, _, later = env.step(np.arange(200) % 22)
    assert (info, later, set(seen)) == ({}, {}, {"difference", "last_game"})
    assert np.array_equal(seen["last_game"], np.eye(22)[np.arange(200) % 22] * rewards[:, None])
    assert len(np.unique(first["difference"], axis=0)) > 190


def test_sb3_learns_to_name_an_attribute_that_differs():
    env = BatchedVecEnv(gymnasium.make_vec(SPEAKER, 256, hard_share=0, games=1))
    model = PPO("MultiInputPolicy", env, 0.01, n_steps=4, batch_size=256, n_epochs=4, seed=0).learn(30_000)
    assert env.step(model.predict(env.reset(), deterministic=True)[0])[1].mean() > 0.6


def test_errors_and_pickling():
    env = gymnasium.make_vec(SPEAKER, 2)
    with pytest.raises(ResetNeeded):
        env.step([0, 0])
    env.reset(seed=0)
    with pytest.raises(InputError, match="from 0 to 21"):
        env.step([0, 22])
    np.testing.assert_equal(pickle.loads(pickle.dumps(env)).step([1, 2]), env.step([1, 2]))
    with pytest.raises(InputError, match=r"needs the shape \(3840, 22\)"):
        gymnasium.make(SPEAKER, scores=np.zeros((3840, 5)))
