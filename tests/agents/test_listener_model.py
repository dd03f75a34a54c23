import itertools
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import toy_population

from refpop.datasets.scenes import Scene
from refpop.datasets.sight import limit_sight
from refpop.populations.evaluation import all_pairs
from refpop.populations.games.base import notes_on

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
    toy, agents = toy_population(
        [speaker, {"name": "r", "count": 3, "roles": "receiver", "receiver": SMALL}],
        game=GAME,
        train=TRAIN,
        evaluation={"distractors": 3},
    )
    factors = torch.eye(4)[torch.randint(4, (3, 360), generator=torch.Generator().manual_seed(0))] - 0.25
    for agent, seen in zip(agents, [torch.cat(list(factors), 1), *factors], strict=True):
        agent.perception.features = 3 * torch.nn.functional.pad(seen, (0, 16 - seen.shape[1]))
    trainer = toy.trainer(agents)
    for step in range(TRAIN["steps"]):
        trainer.step(step)
    exam = toy.exam("test")
    return exam, agents, fmean(exam.accuracy(agents, all_pairs(agents)).values())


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
        strangers = [replace(agent, number=agent.number + 10) for agent in agents[1:]]
        accuracies[model] = exam.adaptation(agents[0], strangers).accuracy_by_games[10]
    assert accuracies[True] > accuracies["told"] + 0.1


def test_notes_hold_only_the_senders_own_view():
    toy, agents = toy_population([{"count": 2, "listener_model": True}], game=GAME, train=TRAIN)
    played, sender, _ = toy.trainer(agents).rounds.play([(0, 1), (1, 0)], 0)
    own = agents[0].perception.features
    notes = notes_on(played, lambda items: own[items], 0)
    expected = agents[0].listener_model.note(
        own[played.target[0]], played.message.vectors[0], played.reward[0], own[played.chosen[0]]
    )
    assert torch.equal(notes, expected)
    assert torch.equal(played.chosen == played.target, played.reward.bool())
    # What it was given to go by holds its own features of the chosen images, never its partner's.
    (stack,) = sender.stacks
    chosen = stack.sides[0].notes[:, 16:32]
    assert (len(chosen), torch.cdist(chosen.double(), own.double()).amin(1).max() < 1e-4) == (64, True)


def test_it_practises_on_training_images_alone():
    toy, _ = toy_population([{"count": 2, "listener_model": True}], game=GAME)
    assert max(deal.pool.max() for deal in toy.exam("test")._practice) < 240


def test_held_out_pairs_never_train():
    toy, agents = toy_population([{"name": "a", "count": 3}], pairing={"held_out": [["a-1", "a-3"]]})
    trainer = toy.trainer(agents)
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
