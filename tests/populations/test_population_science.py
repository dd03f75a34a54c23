import itertools
from collections import Counter
from dataclasses import replace
from statistics import fmean

import gymnasium
import numpy as np
import pytest
import torch
from helpers import VARIED, class_naming, quick_keys, toy_population, weights_of

import refpop.envs  # noqa: F401
from refpop.common.errors import InputError
from refpop.envs.channel import Channel
from refpop.metrics import language_similarity
from refpop.populations.evaluation import all_pairs
from refpop.runners.api import check, evaluate, train
from refpop.runners.config.reading import validate
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import Config

SMALL = {"sender": {"hidden": 24, "embedding": 8}, "receiver": {"hidden": 24, "embedding": 8}}
KEYS = {"game": {"vocab_size": 12, "max_length": 2}, "train": {"batch_size": 48, "learning_rate": 0.01}}


def schedule_of(pairing, count=6, seed=0):
    return make_schedule(
        validate(Config, {"pairing": pairing, "seed": seed, "agents": [{"name": "a", "count": count}]}), 90
    )


def both_ways(*edges):
    return {pair for a, b in edges for pair in ((a, b), (b, a))}


def trained(agents, steps=100, **keys):
    toy, agents = toy_population(agents, **KEYS | VARIED | {"train": KEYS["train"] | {"steps": steps}} | keys)
    trainer = toy.trainer(agents)
    for step in range(steps):
        trainer.step(step)
    return class_naming(toy), toy.exam("test").accuracy(agents, all_pairs(agents))


@pytest.mark.parametrize(
    ("pairing", "expected"),
    [
        ("random", set(itertools.permutations(range(6), 2))),
        ("fixed", both_ways((0, 1), (2, 3), (4, 5))),
        ("ring", both_ways((0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0))),
        ("communities", both_ways((0, 1), (0, 2), (1, 2), (3, 4), (3, 5), (4, 5), (2, 3))),
        (
            {"type": "random", "held_out": [["a-1", "a-2"]]},
            set(itertools.permutations(range(6), 2)) - {(0, 1)},
        ),
    ],
)
def test_just_the_graphs_pairs_meet_and_all_get_equal_updates(pairing, expected):
    schedule = schedule_of(pairing)
    assert schedule.met_before(90) == expected
    assert {len(schedule.pairs(step)) for step in range(90)} == {6}


def test_listed_edges_and_pairs_all_get_their_turn():
    # The middle of a path is in no largest matching.
    path = {"type": "edges", "edges": [["a-1", "a-2"], ["a-2", "a-3"], ["a-3", "a-4"]]}
    turns = Counter(pair for step in range(90) for pair in schedule_of(path, 4).pairs(step))
    assert set(turns) == both_ways((0, 1), (1, 2), (2, 3))
    assert min(turns.values()) >= 15
    assert schedule_of({"type": "fixed", "pairs": [["a-3", "a-1"]]}).partners == [(2, 0)]


def test_a_small_world_is_a_rewired_ring_that_depends_on_the_seed():
    ring = set(schedule_of({"type": "ring", "neighbours": 2}, 12).partners)
    worlds = [
        set(schedule_of({"type": "small_world", "neighbours": 2}, 12, seed).partners) for seed in (0, 0, 1)
    ]
    assert worlds[0] == worlds[1] != worlds[2] != ring
    assert len(worlds[2]) == len(ring) == 48


def test_communities_without_a_bridge_do_not_understand_each_other():
    naming, accuracy = trained([{"count": 4, **SMALL}], pairing={"type": "communities", "bridges": 0})
    assert fmean(v for (s, r), v in accuracy.items() if s // 2 == r // 2) > max(0.7, naming + 0.1)
    assert fmean(v for (s, r), v in accuracy.items() if s // 2 != r // 2) < 0.3


def test_each_agent_has_its_own_rate_and_chance_of_learning():
    entries = [{"name": "frozen", "update_probability": 0}, {"name": "half", "update_probability": 0.5}]
    entries += [{"name": "slow", "learning_rate": 1e-5}, {"name": "plain"}]
    toy, agents = toy_population([entry | SMALL for entry in entries], **KEYS)
    before, trainer = [weights_of(agent.receiver) for agent in agents], toy.trainer(agents)
    for step in range(60):
        trainer.step(step)
    frozen, _, slow, plain = (
        (weights_of(a.receiver) - old).norm() for a, old in zip(agents, before, strict=True)
    )
    assert frozen == 0 < slow < plain / 50
    assert 18 < trainer.optimiser.state[agents[1].receiver.embedding]["step"] < 42


@pytest.mark.parametrize("imitate", [False, True])
def test_a_reborn_sender_speaks_as_before_only_if_it_imitates(imitate):
    generations = {"every": 60, "imitate": imitate}
    toy, agents = toy_population([{"count": 2, **SMALL}], generations=generations, **KEYS)
    trainer = toy.trainer(agents)
    for step in range(61):
        before = [agent.describe(range(360)) for agent in agents]
        trainer.step(step)
    reborn, elder = (
        language_similarity(old, a.describe(range(360))) for old, a in zip(before, agents, strict=True)
    )
    assert elder > 0.8
    assert reborn > 0.7 if imitate else reborn < 0.3
    assert [trainer.optimiser.state[agent.receiver.embedding]["step"] for agent in agents] == [1, 61]
    assert [birth.agent for step in (60, 120, 180) for birth in toy.schedule.generations.births[step]] == [
        0,
        1,
        0,
    ]


def test_a_replaced_agent_is_out_of_the_results_and_its_heir_takes_over(features, tmp_path):
    agents = [
        {"name": "old", "leaves": 55},
        {"name": "other"},
        {"name": "heir", "joins": 55, "imitates": "old"},
    ]
    run = train(quick_keys(agents=agents), data=features, out=tmp_path, quiet=True)
    tested = {(pair["sender"], pair["receiver"]): pair["accuracy"] for pair in run.results["test"]["pairs"]}
    assert (run.results["best_step"], set(tested)) == (60, {("other", "heir"), ("heir", "other")})
    assert tested["heir", "other"] > 0.7
    assert evaluate(run)["pairs"] == run.results["test"]["pairs"]


def test_noise_hits_words_at_its_rate_and_spares_the_end():
    channel, sent = Channel(5, 3, noise=0.4), torch.tensor([[1, 2, 0]]).expand(10_000, 3)
    received = channel.corrupt(sent, torch.Generator().manual_seed(0))
    assert (received != sent).float().mean(0).tolist() == pytest.approx([0.3, 0.3, 0], abs=0.02)
    assert channel.lengths(received).unique().tolist() == [2]
    as_vectors = channel.corrupt(channel.as_vectors(sent), torch.Generator().manual_seed(0))
    assert torch.equal(as_vectors.argmax(-1), received)
    clear, noisy = (
        gymnasium.make_vec("refpop/Receiver-v0", 500, noise=noise).reset(seed=0)[0] for noise in (0, 0.5)
    )
    assert np.array_equal(clear["candidates"], noisy["candidates"])
    assert np.mean(clear["message"] != noisy["message"]) == pytest.approx(0.5 * 8 / 9, abs=0.05)


def test_noise_lowers_accuracy_and_a_continuous_channel_raises_it():
    narrow = {"vocab_size": 4, "max_length": 1, "variable_length": False}
    noisy, plain, continuous = (
        fmean(trained([{"count": 2, **SMALL}], game=narrow | change)[1].values())
        for change in ({"noise": 0.5}, {}, {"continuous": True})
    )
    assert 0.25 < noisy < plain - 0.1 < continuous - 0.25


def test_a_continuous_run_has_no_language_to_measure(features, tmp_path):
    run = train(quick_keys(), {"game.continuous": True}, data=features, out=tmp_path, quiet=True)
    assert run.results["language"] is None
    assert evaluate(run)["controls"]["blank_messages"] == pytest.approx(1 / 6, abs=0.04)


@pytest.mark.parametrize("learner", ["gumbel", "reinforce"])
def test_transformers_learn_alone_stacked_and_with_other_kinds(learner):
    part = {"type": "transformer", "hidden": 24, "heads": 2}
    agents = [{"name": "t", "count": 2, "sender": part, "receiver": part, "learner": learner}, SMALL]
    for naming, accuracy in (trained(agents), trained([{**agents[0], "count": 1}, SMALL], steps=60)):
        assert min(accuracy.values()) > naming + 0.05


@pytest.mark.parametrize("different", [False, True])
def test_the_two_sides_see_different_views_only_if_asked(different, monkeypatch):
    toy, agents = toy_population([{"count": 2}], train={"different_views": different})
    views = torch.arange(3 * 360).view(3, 360).T
    toy.game.items = replace(toy.game.items, views=views)
    sides = toy.trainer(agents).rounds._sides((0, 1), 0)
    ours, theirs = (side.rows(torch.arange(360)) for side in sides)
    assert ((ours != theirs) == different).all()
    assert torch.equal(ours % 360, theirs % 360)
    assert (ours // 360).bincount().min() > 90


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairing.held_out": [["a-1", "a-2"], ["a-2", "a-1"]]}, "no pair is left"),
        ({"pairing": {"type": "edges", "edges": [["a-1", "b"]]}}, "no agent 'b'"),
        ({"pairing": "communities"}, "need 4 agents"),
        ({"pairing": "fixed", "agents.a.count": 3}, "do not pair off"),
        ({"agents.a.joins": 60}, "there are only 60"),
        ({"agents.a.leaves": 10}, "no pair is left"),
        ({"game.continuous": True, "game.noise": 0.1}, "need symbols"),
        ({"agents.a.sender": {"type": "transformer", "heads": 5}}, "do not divide"),
    ],
)
def test_a_population_that_cannot_play_is_refused(features, changes, message):
    with pytest.raises(InputError, match=message):
        check(quick_keys(), changes, data=features)
