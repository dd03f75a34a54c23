"""Populations to train on several ranks and on one. As a script: FEATURES OUT."""

import os
import sys
import threading
from pathlib import Path

import numpy as np
import torch

from refpop.agents.learners import Reinforce
from refpop.agents.receivers import RecurrentReceiver
from refpop.envs.partners import Partner
from refpop.runners.api import Callback, InputError, train

LOCK = threading.Lock()
KEYS = {
    "precision": "fp32",
    "device": "cpu",
    "game": {"vocab_size": 6, "max_length": 2},
    "train": {"steps": 12, "batch_size": 16, "validate_every": 6, "log_every": 2},
    "evaluation": {"validation_games": 100, "test_games": 100, "practice_games": 2},
}


class Remembering(Reinforce):
    """It has state in a buffer and in a plain number, and notes which ranks it has played on."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.batches, self.scale, self.ranks = 0, 1.0, set()

    def advantage(self, feedback):
        self.batches += 1
        self.ranks.add(os.environ.get("RANK"))
        self.mean += (feedback.cost.mean() - self.mean) / self.batches
        return self.scale * (self.mean - feedback.cost)


class Forgetful(RecurrentReceiver):
    def read(self, message):
        return torch.nn.functional.dropout(super().read(message), 0.3, self.training)


class Meddler(Callback):
    def on_step(self, step, points):
        for agent in self.agents.values():
            agent.speaker.learner.entropy_bonus /= 2
            agent.speaker.learner.scale = -agent.speaker.learner.scale
        if step == 8:
            self.stop()

    def on_finish(self, results):
        print("played on", *sorted({str(r) for a in self.agents.values() for r in a.speaker.learner.ranks}))


class Tally:
    """A player that learns by reward: it moves on to another symbol whenever a batch went badly."""

    def __init__(self):
        self.symbol = 1

    def act(self, shown):
        return np.full((len(shown), 2), self.symbol)

    def learn(self, shown, actions, rewards):
        self.symbol = 1 + (self.symbol + int(rewards.sum())) % 5


def failing(outcome):
    if os.environ.get("RANK") == "1":
        raise InputError("this loss fails on rank 1")
    return outcome.cost * 0


def locked(outcome):
    with LOCK:
        return outcome.cost * 0


def cases():
    tally = Tally()
    player = Partner(tally.act, learn=tally.learn)
    return {
        "own": {"agents": [{"name": "a", "count": 3, "learner": Remembering}], "callbacks": [Meddler()]},
        "players": {
            "agents": [
                {"name": "p", "player": player, "roles": "sender"},
                {"name": "a", "count": 3, "receiver": Forgetful},
            ]
        },
    }


if __name__ == "__main__":
    features, out = sys.argv[1], Path(sys.argv[2])
    for loss in (failing, locked):
        try:
            agents = [{"name": "a", "count": 2, "sender_losses": [loss]}]
            train(KEYS | {"agents": agents}, data=features, out=out / loss.__name__, quiet=True)
        except InputError as error:
            print(str(error).partition(" (")[0])
    for name, keys in cases().items():
        train(KEYS | keys, data=features, out=out / name, quiet=True)
