import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from refpop.common.errors import InputError
from refpop.envs.partners import Partner
from refpop.envs.sb3 import PointerPolicy, SoloVecEnv, policy_partner


def receiver_after(games, **settings):
    env = SoloVecEnv("receiver", 128, **settings)
    model = PPO(PointerPolicy, env, 3e-3, n_steps=4, batch_size=128, n_epochs=3, seed=0).learn(games)
    return model, evaluate_policy(model, env, n_eval_episodes=1024)[0]


@pytest.mark.parametrize("observations", ["attributes", "pixels"])
def test_the_pointer_policy_learns_and_survives_save_and_load(observations, tmp_path):
    model, accuracy = receiver_after(6000, observations=observations, image_size=24, split="val")
    assert accuracy > 0.5
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    seen = model.env.reset()
    choices = model.predict(seen, deterministic=True)[0]
    for loaded in (PPO.load(tmp_path / "model"), PointerPolicy.load(tmp_path / "policy")):
        assert np.array_equal(loaded.predict(seen, deterministic=True)[0], choices)

    def scores(candidates):
        return model.policy.get_distribution(model.policy.obs_to_tensor(seen | {"candidates": candidates})[0])

    forwards = scores(seen["candidates"]).distribution.logits
    torch.testing.assert_close(
        scores(seen["candidates"][:, ::-1].copy()).distribution.logits.flip(1), forwards
    )


def test_nothing_but_the_message_helps_a_receiver():
    mute = Partner(lambda targets: np.ones((len(targets), 3), int))
    assert receiver_after(10_000, partner=mute)[1] == pytest.approx(1 / 6, abs=0.04)


def test_episodes_are_reported_and_one_seed_repeats_them():
    env = SoloVecEnv("sender", 32, rounds=2)
    env.seed(5)
    first = env.reset()
    (_, early, going, _), (_, late, over, infos) = (env.step(np.ones((32, 3), int)) for _ in range(2))
    assert (going.any(), over.all()) == (False, True)
    assert [info["episode"]["r"] for info in infos] == (early + late).tolist()
    env.seed(5)
    assert np.array_equal(env.reset(), first)


def test_a_policy_in_the_wrong_role_or_game_is_refused():
    sender = policy_partner(PPO("MlpPolicy", SoloVecEnv("sender", 2, vocab_size=7)))
    assert SoloVecEnv("receiver", 2, partner=sender).observation_space["message"].nvec.tolist() == [7] * 3
    with pytest.raises(InputError, match="this is a sender, and a receiver is needed"):
        SoloVecEnv("sender", 2, partner=sender)
    with pytest.raises(InputError, match="trained with 7, and this game has 9"):
        SoloVecEnv("receiver", 2, partner=sender, vocab_size=9)
