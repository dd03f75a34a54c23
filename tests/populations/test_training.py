import itertools
from dataclasses import replace
from functools import partial
from statistics import fmean

import pytest
import torch
from helpers import VARIED, class_naming, toy_population, weights_of
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from refpop.agents.receivers import Receiver
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware
from refpop.populations import rounds
from refpop.populations.evaluation import all_pairs, shuffled

GAME = {"vocab_size": 12, "max_length": 3}
TRAIN = {"steps": 100, "batch_size": 48, "learning_rate": 0.01}
SMALL = {"hidden": 24, "embedding": 8}


def pair(sender="lstm", receiver="lstm", learner="gumbel"):
    return [
        {"name": "s", "roles": "sender", "sender": {"type": sender, **SMALL}, "learner": learner},
        {"name": "r", "roles": "receiver", "receiver": {"type": receiver, **SMALL}},
    ]


def trained(toy, agents):
    trainer = toy.trainer(agents)
    for step in range(toy.config.train.steps):
        trainer.step(step)
    return fmean(toy.exam("test").accuracy(agents, all_pairs(agents)).values())


def lead(agents, *hardware, **keys):
    """How much more they learn to win than naming the class does."""
    toy, agents = toy_population(agents, *hardware, **VARIED | {"game": GAME, "train": TRAIN} | keys)
    return trained(toy, agents) - class_naming(toy)


CELLS = ["lstm", "gru"]


@pytest.mark.parametrize(
    ("sender", "receiver", "learner", "variable"),
    list(itertools.product(CELLS, CELLS, ["gumbel", "reinforce"], [True, False])),
)
def test_every_combination_learns(sender, receiver, learner, variable):
    game = GAME | {"variable_length": variable}
    assert lead(pair(sender, receiver, learner), game=game) > 0.1


@pytest.mark.parametrize("game", [{"max_length": 1}, {"distractors": 5}, {"sampling": "same_class"}])
def test_other_games_are_learned(game):
    assert lead(pair(), game=GAME | game) > 0.1


def test_a_game_among_other_classes_is_learned():
    # Here naming the class wins every game, so it is what there is to learn.
    assert trained(*toy_population(pair(), game=GAME | {"sampling": "other_classes"}, train=TRAIN)) > 0.9


DEVICES = [
    pytest.param(Hardware(torch.device("cpu"), bf16=True), id="bf16"),
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="needs MPS")),
]


@pytest.mark.parametrize("hardware", DEVICES)
def test_a_mixed_population_learns_on(hardware):
    hardware = Hardware.choose(hardware) if isinstance(hardware, str) else hardware
    agents = [
        {"name": "a", "count": 2, "sender": SMALL, "receiver": SMALL},
        {"name": "b", "learner": "reinforce", "sender": {"type": "gru", **SMALL}, "roles": "sender"},
    ]
    assert lead(agents, hardware) > 0.1


@pytest.mark.parametrize("learner", ["gumbel", "reinforce"])
def test_a_length_cost_shortens_messages(learner):
    lengths = []
    for cost in (0, 0.3):
        game = GAME | {"max_length": 6, "length_cost": cost}
        toy, agents = toy_population(pair(learner=learner), game=game, train=TRAIN | {"steps": 200}, **VARIED)
        assert trained(toy, agents) > class_naming(toy)
        lengths.append(agents[0].channel.lengths(agents[0].describe(range(360))).float().mean())
    assert lengths[1] < lengths[0] - 1


def test_only_those_who_play_move_and_each_learns_its_own_temperature():
    toy, agents = toy_population([{"count": 3}], game=GAME, train=TRAIN)
    trainer = toy.trainer(agents)
    trainer.step(0)
    trainer.schedule = replace(trainer.schedule, pairing=lambda *_: [(0, 1)])
    roles = [role for agent in agents for role in (agent.speaker, agent.receiver)]
    before = [weights_of(role) for role in roles]
    trainer.step(1)
    moved = [not torch.equal(old, weights_of(role)) for old, role in zip(before, roles, strict=True)]
    assert moved == [True, False, False, True, False, False]
    temperatures = [agent.speaker.learner.readings(0)["temperature"] for agent in agents]
    assert 1 not in temperatures
    assert temperatures[0] not in temperatures[1:]


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("learner", ["gumbel", "reinforce"])
def test_a_pair_learns_the_same_in_a_stack_as_alone(cell, learner, monkeypatch):
    moments = []
    for together in (16, 1):
        monkeypatch.setitem(rounds.PAIRS_PER_GROUP, "cpu", together)
        entry = {
            "count": 3,
            "sender": cell,
            "receiver": cell,
            "learner": learner,
            "listener_model": cell == "gru",
        }
        toy, agents = toy_population([entry], game=GAME | {"noise": 0.1}, train=TRAIN)
        trainer = toy.trainer(agents)
        assert len(trainer.rounds.play(trainer.schedule.pairs(0), 0)[1].stacks) == 1
        trainer.step(0)
        moments.append([state["exp_avg"] for state in trainer.optimiser.state.values()])
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)


class BagOfSymbols(Receiver):
    def __init__(self):
        super().__init__()
        self.words, self.look = nn.Linear(12, 16), nn.Linear(16, 16)

    def read(self, message):
        return self.words(message.sum(1))

    def see(self, features):
        return self.look(features)


def test_modules_that_know_nothing_of_stacks_still_learn():
    toy, agents = toy_population([{"count": 2}], game=GAME, train=TRAIN, **VARIED)
    for agent in agents:
        agent.receiver = BagOfSymbols()
    assert trained(toy, agents) > class_naming(toy) + 0.1


def test_evaluation_repeats_and_constant_scores_win_at_chance():
    toy, agents = toy_population(pair(), game=GAME, train=TRAIN)
    trained(toy, agents)
    first, second = (toy.exam("test").accuracy(agents, [(0, 1)]) for _ in range(2))
    assert first == second
    assert toy.exam("test").accuracy(agents, [(0, 1)], shuffled)[0, 1] == pytest.approx(1 / 6, abs=0.03)
    agents[1].perception.features.zero_()
    assert toy.exam("test").accuracy(agents, [(0, 1)])[0, 1] == pytest.approx(1 / 6, abs=0.02)


def test_sparse_and_dense_scoring_agree(monkeypatch):
    toy, agents = toy_population(pair(), game=GAME)
    ((_, (dense,)),) = toy.exam("test").play(agents, [(0, 1)])
    monkeypatch.setattr("refpop.populations.players.PRODUCTS_PER_LOOK_UP", 0)
    ((_, (sparse,)),) = toy.exam("test").play(agents, [(0, 1)])
    assert (sparse.chosen == dense.chosen).float().mean() > 0.999


def test_a_game_of_1024_candidates_is_learned():
    toy, agents = toy_population(
        pair(), game=GAME | {"distractors": 1023}, train=TRAIN, **VARIED | {"images": 7200}
    )
    assert trained(toy, agents) > max(0.03, 5 * class_naming(toy))


class NoteWaits(TorchDispatchMode):
    """Collects the operations whose result the host would have to wait for on a GPU."""

    def __init__(self):
        super().__init__()
        self.waits = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        masked = operation is torch.ops.aten.index.Tensor and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        varying = (
            torch.Tag.dynamic_output_shape in operation.tags and operation is not torch.ops.aten.index.Tensor
        )
        if masked or varying or torch.Tag.data_dependent_output in operation.tags:
            self.waits.add(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("sampling", ["uniform", "same_class"])
def test_a_step_never_reads_a_value_back(sampling, monkeypatch):
    monkeypatch.setattr(rounds, "on_threads", lambda work, items: list(map(work, items)))
    monkeypatch.setattr("refpop.common.streams.LONGEST_STRETCH", 0)  # as on any other device
    agents = [
        {"name": "a", "count": 2, "listener_model": True},
        {"name": "b", "learner": "reinforce", "sender": "gru"},
    ]
    toy, agents = toy_population(agents, game=GAME | {"sampling": sampling, "length_cost": 0.1})
    trainer = toy.trainer(agents)
    trainer.step(0)
    with NoteWaits() as noted:
        trainer.step(1)
        assert not noted.waits
        trainer.check_finite()
        assert noted.waits


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_cuda_step_never_synchronises():
    toy, agents = toy_population([{"count": 3}], Hardware.choose("cuda"))
    trainer = toy.trainer(agents)
    trainer.step(0)
    before = weights_of(agents[0].receiver)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(before, weights_of(agents[0].receiver))


def test_training_never_looks_at_held_out_images():
    toy, agents = toy_population([{"count": 2}], game=GAME, train=TRAIN)
    for agent in agents:
        agent.perception.features[240:] = torch.nan
    trainer = toy.trainer(agents)
    for step in range(20):
        trainer.step(step)
    assert all(
        weights_of(role).isfinite().all() for agent in agents for role in (agent.speaker, agent.receiver)
    )


def test_divergence_names_the_agent_where_it_began():
    toy, agents = toy_population([{"name": "a", "count": 4}], game=GAME, train=TRAIN)
    trainer = toy.trainer(agents)
    trainer.step(0)
    agents[2].receiver.look.weight.data.fill_(torch.nan)
    for step in range(1, 6):
        trainer.step(step)
    with pytest.raises(
        InputError, match=r"^step 2: the loss of the sender of '[^']+' and the receiver of 'a-3' is"
    ):
        trainer.check_finite()


def test_threads_change_nothing_but_rounding(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    weights = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        entries = [{"name": "a", "count": 3}, {"name": "b", "learner": "reinforce", "listener_model": True}]
        toy, agents = toy_population(entries, game=GAME, train=TRAIN)
        trainer = toy.trainer(agents)
        trainer.step(0)
        weights.append([trainer.optimiser.state[weight]["exp_avg"] for weight in trainer.optimiser.weights])
        assert torch.get_num_threads() == threads
    torch.testing.assert_close(*weights, atol=1e-6, rtol=1e-3)
