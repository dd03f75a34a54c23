"""Agents, a game and a trainer from arrays, with no config."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from own_parts import CHANNEL, CLASSES, FEATURES, ITEMS, LABELS, agent, by_class, trained, worst
from torch import nn

from refpop.common.errors import InputError
from refpop.populations import (
    Agent,
    Gumbel,
    Items,
    Network,
    Reinforce,
    Schedule,
    Trainer,
    Training,
    scripted_agent,
)
from refpop.runners.store.checkpoints import weights_of


def test_the_package_imports_nothing_until_a_name_is_used():
    code = "import sys, refpop.populations; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_columns_in_any_units_are_learned_and_scaled_by_training_items_alone():
    raw = FEATURES * 10.0 ** np.arange(-4, 6) + 1000 * (np.arange(10) > 3)
    a, b = agent("a", raw), agent("b", torch.tensor(raw), learner=Reinforce(entropy_bonus=0.5))
    assert worst(trained([a, b])) > 0.9
    test = ITEMS.splits["test"]
    assert torch.equal(a.say(raw[test]), a.describe(test))

    raw[test] = 1e9
    poisoned = by_class().equip(agent("a", raw))
    assert torch.equal(poisoned.see(ITEMS.splits["train"]).features, a.see(ITEMS.splits["train"]).features)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trained([agent("a"), agent("b", FEATURES[:-1])]), "'b'.* 399 rows, and the game has 400"),
        (lambda: trained([agent("a"), agent("a")]), "its own name"),
        (lambda: agent("a", FEATURES[:, 0]), "a row of features for each item"),
        (lambda: agent("a", [[1, 2], [3, np.nan]]), "row 1 holds NaN"),
        (lambda: agent("a", [["red", "round"]]), "give numbers"),
        (lambda: agent("a", sender=nn.Linear(1, 1)), "pass a class"),
        (lambda: agent("a").describe(FEATURES), "give their indices"),
        (lambda: agent("a").say(FEATURES[:, :3]), "rows of 10 features, not 3"),
        (lambda: Items.split(400, LABELS[1:]), "one for each of the 400"),
        (lambda: Items.split(FEATURES), "the number of items"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def seeing(name, network, **parts):
    return Agent.build(name, Network(network, FEATURES), CHANNEL, **parts)


def blind_network():
    """It gives every item the same features until it learns."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8))
    nn.init.zeros_(network[1].weight), nn.init.constant_(network[1].bias[:4], 1)
    return network


@pytest.mark.parametrize("learner", [Gumbel, Reinforce])
def test_perceptions_learn_from_the_game_in_both_roles(learner):
    random, blind = nn.Linear(10, 8), blind_network()
    random.load_state_dict(blind[0].state_dict())
    before = random.weight.clone()
    agents = [seeing("a", random, learner=learner, receiver=None), seeing("b", blind, sender=None, number=1)]
    trainer = Trainer(agents, by_class(), Schedule(120, 48), Training(0.003, feature_noise=0))
    trainer.fit(validate_every=60)
    assert worst(trainer) > 0.8
    assert (random.weight - before).abs().mean() > 0.01
    assert blind[1].num_batches_tracked == 120  # it trains again after a validation
    saved = weights_of(agents).state_dict()
    assert "1.perception.network.0.weight" in saved
    assert "1.perception.inputs" not in saved


def test_a_shared_perception_is_clipped_and_does_not_decay():
    network = nn.Linear(10, 8)
    network.unheeded = nn.Parameter(torch.ones(1))
    network.register_forward_hook(lambda module, _, output: output + 0 * module.unheeded)
    shared, norms = Network(network, FEATURES), []
    agents = [agent("a", shared), agent("b", shared, learning_rate=0.001)]
    trainer = Trainer(agents, by_class(), Schedule(3, 48), Training(max_gradient_norm=0.01))
    update = trainer.optimiser.step

    def note_and_update(weights, rate_factor):
        norms.append(float(torch.cat([w.grad.flatten() for w in network.parameters()]).norm()))
        update(weights, rate_factor)

    trainer.optimiser.step = note_and_update
    trainer.fit()
    assert norms == pytest.approx([0.01] * 3, rel=1e-3)
    assert network.unheeded.item() == 1


def names_the_class(items):
    return np.stack([LABELS[items]] * 2, 1)


def takes_the_first_symbol_for_the_class(messages, candidates):
    return (LABELS[candidates] == messages[:, :1]).argmax(1)


@pytest.mark.parametrize("learner", [Gumbel, Reinforce])
def test_an_agent_learns_a_scripts_language_in_both_roles(learner):
    script = scripted_agent(
        "script", CHANNEL, speak=names_the_class, point=takes_the_first_symbol_for_the_class
    )
    agents = [script, agent("a", learner=learner)]
    trainer = Trainer(agents, by_class(), Schedule(200, 48), Training(0.003))
    trainer.fit()
    scores = trainer.evaluate(games=500)
    assert min(scores.values()) > 0.8
    assert scores["script", "a"] > 0.95


def test_a_script_that_hears_its_rewards_can_learn():
    wins, tries, rng = np.zeros((CLASSES, 12)), np.ones((CLASSES, 12)), np.random.default_rng(0)

    def speak(items):
        exploring = 10 * rng.random((len(items), 12)) * (tries.sum() < 1500)
        return np.stack([((wins / tries)[LABELS[items]] + exploring).argmax(1)] * 2, 1)

    def learn(items, messages, rewards):
        np.add.at(wins, (LABELS[items], messages[:, 0]), rewards)
        np.add.at(tries, (LABELS[items], messages[:, 0]), 1)

    bandit = scripted_agent("bandit", CHANNEL, speak=speak, learn=learn)
    judge = scripted_agent("judge", CHANNEL, point=takes_the_first_symbol_for_the_class)
    assert worst(trained([bandit, judge], steps=40)) == 1
    assert tries.sum() == tries.size + 40 * 48  # validation and the test teach it nothing
