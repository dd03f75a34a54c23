"""One seed, one pair of agents: the trainer's path and every env give the same games and rewards."""

from dataclasses import replace

import gymnasium
import numpy as np
import pettingzoo
import pytest

from refpop.common.hardware import CPU
from refpop.envs.partners import unbatch
from refpop.envs.referential.game import CANDIDATES_PER_BLOCK
from refpop.envs.rules import Dealer
from refpop.envs.sb3 import SoloVecEnv
from refpop.populations.rounds import Training
from refpop.populations.training import Trainer
from refpop.runners.saved import Run

SEED, GAMES = 7, 60


@pytest.fixture(scope="module")
def run(mixed_run):
    return Run(mixed_run)


def one(partner, observation):
    batch = (
        {key: value[None] for key, value in observation.items()}
        if isinstance(observation, dict)
        else observation[None]
    )
    return partner.act(batch)[0]


def through_pettingzoo(kind, sender, receiver, settings):
    env = pettingzoo.make(kind, "refpop/referential-v0", rounds=GAMES, **settings)
    start = env.reset(seed=SEED)
    for _ in range(GAMES):
        if kind == "aec":
            env.step(one(sender, env.last()[0]))
            seen = env.last()[0]
            env.step(one(receiver, seen))
            yield seen, env.rewards["sender_0"]
        else:
            seen = env.step({"sender_0": one(sender, start[0]["sender_0"])})[0]["receiver_0"]
            start = env.step({"receiver_0": one(receiver, seen)})
            yield seen, start[1]["sender_0"]


def through_gymnasium(kind, sender, receiver, settings):
    if kind == "single":
        env = gymnasium.make("refpop/Receiver-v0", partner=sender, **settings)
        for game in range(GAMES):
            seen, _ = env.reset(seed=None if game else SEED)
            yield seen, env.step(one(receiver, seen))[1]
        return
    if kind == "vector":
        env = gymnasium.make_vec("refpop/Receiver-v0", 20, partner=sender, **settings)
        seen, _ = env.reset(seed=SEED)
    else:
        env = SoloVecEnv("receiver", 20, partner=sender, **settings)
        env.seed(SEED)
        seen = env.reset()
    for _ in range(GAMES // 20):
        following, rewards, *_ = env.step(receiver.act(seen))
        yield from ((unbatch(seen, game), reward) for game, reward in enumerate(rewards))
        seen = following


def test_every_face_plays_the_trainers_games(run, monkeypatch):
    monkeypatch.setattr("refpop.agents.learners.add_gumbel_noise", lambda logits, _: logits)
    speaker, listener = run.agent("conv-rl"), run.agent("proto")
    dealer = Dealer(run.images.splits["train"], run.images.labels, 5)
    deal = dealer.deal(CANDIDATES_PER_BLOCK // 6, 1, CPU.generator(SEED))
    deal = type(deal)(deal.pool[:GAMES], deal.slots[:GAMES], deal.target[:GAMES])
    pool, slots = deal.candidates[:, 0].unique(return_inverse=True)
    dealt = type(deal)(pool, slots, deal.target[:, 0])
    monkeypatch.setattr(run.game, "deal", lambda *_: dealt)
    training = Training(feature_noise=0)
    monkeypatch.setattr(run.game, "items", replace(run.game.items, views=None))
    played = Trainer([speaker, listener], run.game, training=training).rounds.play([(0, 1)], 0)[0]
    rewards = played.reward.tolist()
    assert 0.5 < np.mean(rewards) < 1

    sender, receiver = run.sender("conv-rl"), run.receiver("proto")
    settings = run.settings | {
        "observations": {"sender": run.features("conv-rl"), "receiver": run.features("proto")}
    }
    faces = [through_pettingzoo(kind, sender, receiver, settings) for kind in ("aec", "parallel")]
    faces += [through_gymnasium(kind, sender, receiver, settings) for kind in ("single", "vector", "sb3")]
    for face in faces:
        seen, earned = zip(*face, strict=True)
        assert np.array_equal([each["candidates"] for each in seen], listener.see(dealt.candidates).features)
        assert np.array_equal([each["message"] for each in seen], played.message.symbols)
        assert list(earned) == rewards
    env = gymnasium.make_vec("refpop/Sender-v0", GAMES, partner=receiver, **settings)
    assert env.step(sender.act(env.reset(seed=SEED)[0]))[1].tolist() == rewards
