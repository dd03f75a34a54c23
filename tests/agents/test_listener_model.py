import itertools
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import toy_population

from refpop.common.hardware import CPU
from refpop.datasets.scenes import Scene
from refpop.datasets.sight import limit_sight
from refpop.populations.evaluation import all_pairs

SMALL = {"hidden": 32, "embedding": 8}
GAME = {"vocab_size": 4, "max_length": 1, "variable_length": False}
TRAIN = {"steps": 700, "batch_size": 64}


@cache
def one_factor_each(listener_model, learner):
    """Three factors of four values. The sender sees all, each listener one, and a message can name one."""
    speaker = {
        "name": "s",
        "roles": "sender",
        "sender": SMALL,
        "learner": learner,
        "listener_model": listener_model,
    }
    arena, agents = toy_population(
        [speaker, {"name": "r", "count": 3, "roles": "receiver", "receiver": SMALL}],
        game=GAME,
        train=TRAIN,
        evaluation={"distractors": 3},
    )
    factors = torch.eye(4)[torch.randint(4, (3, 360), generator=torch.Generator().manual_seed(0))] - 0.25
    for agent, seen in zip(agents, [torch.cat(list(factors), 1), *factors], strict=True):
        agent.table = 3 * torch.nn.functional.pad(seen, (0, 16 - seen.shape[1]))
    trainer = arena.trainer(agents)
    for step in range(TRAIN["steps"]):
        trainer.step(step)
    exam = arena.exam("test")
    return exam, agents, fmean(exam.score(agents, all_pairs(agents)).accuracy.values())


@pytest.mark.parametrize("learner", ["gumbel", pytest.param("reinforce", marks=pytest.mark.slow)])
def test_an_embedding_beats_its_absence_and_only_the_right_one_does(learner):
    without = one_factor_each(False, learner)[2]
    exam, agents, accuracy = one_factor_each(True, learner)
    curve, swapped = exam.adaptation(agents[0], agents[1:])
    assert accuracy == pytest.approx(curve[10])
    assert accuracy > without + 0.1
    assert max(curve[0], swapped) < accuracy - 0.1


def test_it_goes_by_a_partners_play_and_not_by_its_place():
    accuracies = {}
    for model in (True, "told"):
        exam, agents, known = one_factor_each(model, "gumbel")
        assert known > 0.55
        strangers = [replace(agent, place=agent.place + 10) for agent in agents[1:]]
        accuracies[model] = exam.adaptation(agents[0], strangers).accuracy_by_games[10]
    assert accuracies[True] > accuracies["told"] + 0.1


def test_notes_hold_only_the_senders_own_view():
    arena, agents = toy_population([{"count": 2, "listener_model": True}], game=GAME, train=TRAIN)
    played = arena.trainer(agents).play([(0, 1), (1, 0)], CPU.generator(0), 0)
    own = agents[0].table
    target, chosen = (
        own[played.deal.target_image[0]],
        own[played.deal.candidates[0][range(64), played.choice[0]]],
    )
    expected = agents[0].listener_model.note(target, played.message[0], played.reward[0], chosen)
    assert torch.equal(played.notes(0, own), expected)
    assert len(played.stacks) == 2


def test_held_out_pairs_never_train():
    arena, agents = toy_population([{"name": "a", "count": 3}], pairing={"held_out": [["a-1", "a-3"]]})
    trainer = arena.trainer(agents)
    assert {pair for step in range(6) for pair in trainer.schedule.pairs(step)} == set(
        itertools.permutations(range(3), 2)
    ) - {(0, 2)}


def test_each_limit_removes_what_it_should():
    image = np.asarray(Scene("star", "red", "large", "striped", "top left", 0).open(48))[None]
    limits = ("colour_blind", "blurred", "colour_only", "shifted")
    grey, blurred, flat, shifted = (limit_sight(image, [name])[0].astype(int) for name in limits)
    assert np.ptp(grey, axis=-1).max() == 0
    assert np.abs(np.diff(blurred, axis=0)).max() < 12
    ((red, green, blue),) = np.unique(flat.reshape(-1, 3), axis=0)
    assert red > 3 * max(green, blue)
    assert sorted(shifted.reshape(-1, 3).tolist()) == sorted(image.reshape(-1, 3).tolist())
    assert not np.array_equal(shifted, image[0])
    assert np.array_equal(limit_sight(image, ["shifted"])[0], shifted)
