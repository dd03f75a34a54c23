import math

import pytest
import torch
from helpers import toy_population, weights_of
from torch import nn

from refpop.agents.layers import GRUCell, LSTMCell
from refpop.agents.learners import Feedback, Gumbel, Reinforce
from refpop.agents.senders import Utterance
from refpop.populations.players import rate_features


def test_lstm_steps_and_gradients_match_torch():
    ours, theirs = LSTMCell(3, 4), nn.LSTMCell(3, 4)
    write, keep, reveal, proposal = ours.weight.chunk(4)
    weight_ih, weight_hh, bias = torch.cat([write, keep, proposal, reveal]).split([3, 4, 1], 1)
    weights = {
        "weight_ih": weight_ih,
        "weight_hh": weight_hh,
        "bias_ih": bias[:, 0],
        "bias_hh": torch.zeros(16),
    }
    words, *start = (torch.randn(shape, requires_grad=True) for shape in ((3, 5, 3), (5, 4), (5, 4)))
    outcomes = []
    for cell in (ours, lambda *inputs: torch.func.functional_call(theirs, weights, inputs)):
        state, outputs = tuple(start), []
        for word in words:
            state = cell(word, state)
            outputs += state[:2]
        loss = torch.cat(outputs[1:]).square().sum()
        outcomes.append((outputs, torch.autograd.grad(loss, [words, *start, ours.weight])))
    torch.testing.assert_close(*outcomes)


def test_gru_cell_matches_torch():
    ours, theirs = GRUCell(3, 4), nn.GRUCell(3, 4)
    parts = {"ih": ours.from_input, "hh": ours.from_state}
    weights = {f"weight_{name}": part.weight for name, part in parts.items()}
    theirs.load_state_dict(weights | {f"bias_{name}": part.bias[:, 0] for name, part in parts.items()})
    inputs, state = torch.randn(5, 3), torch.randn(5, 4)
    torch.testing.assert_close(ours(inputs, (state,))[0], theirs(inputs, state))


@pytest.mark.parametrize(
    "learner", [Gumbel(temperature=3, final_temperature=None), Reinforce(entropy_bonus=0)]
)
def test_symbols_are_discrete_samples_of_the_softmax(learner):
    probabilities = torch.tensor([0.1, 0.2, 0.7])
    symbols = learner.sample(probabilities.log().expand(20_000, 3), torch.Generator().manual_seed(0), 0)
    assert symbols.unique().tolist() == [0, 1]
    assert (symbols.sum(-1) == 1).all()
    torch.testing.assert_close(symbols.mean(0), probabilities, atol=0.01, rtol=0)


def test_scheduled_temperature_falls_geometrically():
    learner = Gumbel(temperature=4, final_temperature=1)
    assert [learner.readings(progress)["temperature"] for progress in (0, 0.5, 1)] == [4, 2, 1]


def test_reinforce_loss_worked_example():
    # Uniform over two symbols. The cheaper game has advantage +1, and its second symbol was never heard.
    utterance = Utterance(torch.eye(2).expand(2, 2, 2), torch.zeros(2, 2, 2))
    feedback = Feedback(torch.tensor([1.0, 5.0]), torch.zeros(2), torch.tensor([[1.0, 0.0], [1.0, 1.0]]))
    loss = Reinforce(entropy_bonus=1).loss(utterance, feedback, progress=0.5)
    assert loss.tolist() == pytest.approx([(1 - 0.5) * math.log(2), (-2 - 0.5) * math.log(2)], abs=1e-5)


def test_no_two_agents_or_seeds_start_alike_and_the_global_generator_is_untouched():
    before = torch.get_rng_state()
    agents = [agent for seed in range(3) for agent in toy_population([{"count": 2}], seed=seed)[1]]
    starts = {weights_of(role).sum().item() for agent in agents for role in (agent.speaker, agent.receiver)}
    assert len(starts) == 12
    assert torch.equal(before, torch.get_rng_state())


def test_symbols_after_the_end_do_not_reach_the_receiver():
    _, (agent, _) = toy_population([{"count": 2}], game={"max_length": 3})
    ended, tailed, longer = (
        rate_features(agent, torch.tensor([message]), agent.see([[0, 1]]).features)
        for message in ([4, 0, 0], [4, 0, 9], [4, 9, 0])
    )
    assert torch.equal(ended, tailed)
    assert not torch.allclose(ended, longer)
