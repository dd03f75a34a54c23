import copy
import multiprocessing
import pickle
from functools import partial

import gymnasium
import pettingzoo
import pytest

import refpop.envs  # noqa: F401
from refpop.datasets.loading import load_images

MAKERS = {
    "single": partial(gymnasium.make, "refpop/Receiver-v0", noise=0.5),
    "batched": partial(gymnasium.make_vec, "refpop/Sender-v0", 2),
    "parallel": partial(pettingzoo.make, "parallel", "refpop/referential-v0", senders=2, schedule="random"),
    "attribute": partial(gymnasium.make, "refpop/AttributeSpeaker-v0", clusters=2),
    "attribute aec": partial(pettingzoo.make, "aec", "refpop/attribute-v0", clusters=2),
}


@pytest.fixture(scope="module")
def scenes():
    return load_images(max_classes=3)


def games(env):
    return repr([env.reset() or env.last() for _ in range(8)])


def in_a_fork(env):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(games(env)))
    child.start()
    assert ours.poll(60)
    played = ours.recv()
    child.join()
    return played


def games_of_copies(env):
    copies = pickle.loads(pickle.dumps(env)), copy.deepcopy(env)
    forks = [in_a_fork(env)] if "fork" in multiprocessing.get_all_start_methods() else []
    return [*map(games, copies), *forks, games(env)]


@pytest.mark.parametrize("kind", MAKERS)
def test_copies_differ_unless_the_env_was_seeded(kind, scenes):
    env = MAKERS[kind](data=scenes)
    for _ in ("before any reset", "after unseeded resets"):
        played = games_of_copies(env)
        assert len(set(played)) == len(played)
    env.reset(seed=0)
    assert len(set(games_of_copies(env))) == 1
