"""Users' games, loss terms, receivers and learners really train, alone and in stacks."""

from functools import partial

import pytest
import torch
from helpers import toy_population, weights_of
from own_parts import (
    BITS,
    CHANNEL,
    FEATURES,
    ITEMS,
    LABELS,
    Guessing,
    Margin,
    Naming,
    agent,
    by_class,
    example,
    trained,
    worst,
)

from refpop.agents.layers import Affine
from refpop.agents.perception import Table
from refpop.agents.receivers import Receiver, RecurrentReceiver
from refpop.agents.senders import RecurrentSender, Sender, Utterance
from refpop.common.errors import InputError
from refpop.populations import Gumbel, Reinforce, Schedule, Trainer, Training, scripted_agent
from refpop.populations.generations import Birth, Generations
from refpop.populations.players import rate_features

LEARNERS = pytest.mark.parametrize("learner", [Gumbel, Reinforce])


@LEARNERS
@pytest.mark.parametrize(("game", "steps"), [(Naming, 80), (Guessing, 200)])
def test_a_game_is_learned_with_or_without_a_gradient(game, steps, learner):
    trainer = trained([agent(name, learner=learner) for name in "ab"], game(ITEMS), steps)
    assert len(trainer.rounds.groups([(0, 1), (1, 0)])) == 1
    assert worst(trainer) > 0.7  # chance is 0.125


def test_a_stackable_game_takes_agents_of_other_sizes():
    small = agent("small", FEATURES[:, :7], receiver=partial(RecurrentReceiver, hidden=24))
    assert worst(trained([agent("a"), agent("b"), small], Naming(ITEMS))) > 0.8


def test_a_subclass_of_discrimination_is_learned():
    game = Margin(ITEMS, margin=2, distractors=3, sampling="other_classes")
    assert worst(trained([agent("a"), agent("b")], game)) > 0.9


def test_a_script_that_points_cannot_play_a_game_without_candidates():
    with pytest.raises(InputError, match="needs a receiver with read"):
        trained([agent("a"), scripted_agent("s", CHANNEL, point=print)], Naming(ITEMS))


def opens_with_its_first_attribute(outcome):
    """By an odd or an even symbol."""
    return 3.0 * (outcome.message.symbols[:, 0] % 2 != outcome.attributes[:, 0])


def opens_with_it_smoothly(outcome):
    return 3 * (outcome.message.vectors[:, 0, 1::2].sum(-1) - outcome.attributes[:, 0]).square()


@LEARNERS
@pytest.mark.parametrize("term", [opens_with_its_first_attribute, opens_with_it_smoothly])
def test_a_senders_loss_term_shapes_its_language(term, learner):
    a = agent("a", learner=learner, receiver=None, sender_losses=[term])
    trainer = trained([a, agent("b", sender=None)], steps=80)
    test = ITEMS.splits["test"]
    assert (a.describe(test)[:, 0].numpy() % 2 == BITS[test, 0]).mean() > 0.85
    assert f"sender_loss_{term.__name__}" in trainer.step(0, measure=True)[0, 1]


@LEARNERS
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_loss_term_moves_only_its_own_role(role, learner):
    def term(outcome):
        assert torch.equal(outcome.labels, torch.from_numpy(LABELS)[outcome.target])
        return outcome.output.square().mean(-1)

    def after_a_step(**terms):
        agents = [agent(name, learner=learner, **terms) for name in "ab"]
        Trainer(agents, Margin(ITEMS), Schedule(1, 48)).step(0)
        return {"sender": weights_of(agents[0].speaker), "receiver": weights_of(agents[1].receiver)}

    plain, changed = after_a_step(), after_a_step(**{f"{role}_losses": [term]})
    assert [name for name in plain if not torch.equal(plain[name], changed[name])] == [role]


class Contrary(RecurrentReceiver):
    """Whoever scored it by the dot product would get the worst candidate."""

    def forward(self, message, features):
        return -super().forward(message, features)


class Comparing(RecurrentReceiver):
    def rate(self, message, features, slots):
        keys = self.see(features)[slots]
        return -((keys - keys.mean(1, keepdim=True)) * self.read(message)[:, None]).sum(-1)


@pytest.mark.parametrize("receiver", [Contrary, Comparing, example("own_scorer", "Nearest")])
def test_a_receiver_is_evaluated_as_it_was_trained(receiver):
    a, b = agent("a", receiver=None), agent("b", sender=None, receiver=receiver)
    assert worst(trained([a, b])) > 0.9
    candidates = torch.tensor(FEATURES[:8]).float().expand(8, -1, -1)
    assert (rate_features(b, a.describe(range(8)), candidates).argmax(-1) == torch.arange(8)).sum() >= 7


def test_a_learner_extends_reinforce():
    learner = example("own_baseline", "Ambitious")(0.4, entropy_bonus=0.5)
    assert worst(trained([agent("a", learner=learner, receiver=None), agent("b", sender=None)])) > 0.85


class Bag(Receiver):
    stackable = True

    def __init__(self, features, channel, sign=1.0, keep="private"):
        super().__init__()
        self.words, self.look = Affine(channel.vocab_size, 16), Affine(features, 16)
        if keep == "buffer":
            self.register_buffer("_sign", torch.tensor(sign))
        else:
            self._sign = sign

    def read(self, message):
        return self._sign * self.words(message.sum(-2))

    def see(self, features):
        return self.look(features)


class AtOnce(Sender):
    stackable = True

    def __init__(self, features, channel):
        super().__init__()
        self.speak = Affine(features, channel.max_length * channel.vocab_size)

    def forward(self, features, choose):
        logits = self.speak(features).unflatten(-1, (2, -1))
        return Utterance(torch.stack([choose(each) for each in logits.unbind(-2)], -2), logits)


def test_a_users_stackable_parts_are_stacked_and_learn():
    trainer = trained([agent(name, sender=AtOnce, receiver=Bag) for name in "ab"], steps=250)
    _, senders, receivers = trainer.rounds.play([(0, 1), (1, 0)], 0)
    assert len(senders.stacks) == len(receivers.stacks) == 1
    assert worst(trainer) > 0.9


@pytest.mark.parametrize("keep", ["private", "buffer"])
def test_stackable_receivers_keep_their_own_state(keep):
    receivers = {"a": partial(Bag, keep=keep), "b": partial(Bag, sign=-1.0, keep=keep)}
    assert (
        worst(
            trained(
                [agent(name, sender=AtOnce, receiver=kind) for name, kind in receivers.items()], steps=150
            )
        )
        > 0.9
    )


def test_feature_noise_spares_the_concepts():
    seen = []

    class Watched(RecurrentSender):
        reads_concepts = True

        def __init__(self, features, channel, concepts):
            super().__init__(features, channel)

        def forward(self, features, choose, concepts):
            seen.append((features, concepts))
            return super().forward(features, choose)

    table = Table(torch.zeros(400, 10), torch.ones(400, 3))
    agents = [agent("a", table, sender=Watched, receiver=None), agent("b", sender=None)]
    Trainer(agents, by_class(), training=Training(feature_noise=0.5)).step(0)
    ((features, concepts),) = seen
    assert float(features.std()) == pytest.approx(0.5, abs=0.05)
    assert (concepts == 1).all()


def test_a_late_born_agents_learner_follows_its_own_life():
    clocks = {"old": [], "late": [], "reborn": []}

    def build(name):
        class Clocked(Gumbel):
            def loss(self, utterance, feedback, progress):
                clocks[name].append(progress)
                return super().loss(utterance, feedback, progress)

        return agent(name, learner=Clocked)

    generations = Generations({1: range(6, 10)}, {5: [Birth(2)]})
    agents, schedule = [build(name) for name in clocks], Schedule(10, 8, generations=generations)
    Trainer(agents, by_class(), schedule, newborn=lambda number, step: build("reborn")).fit()
    assert clocks["old"] == pytest.approx([step / 10 for step in range(10)])
    assert clocks["late"] == [0, 0.25, 0.5, 0.75]
    assert clocks["reborn"] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8] * 2)


def test_validation_uses_only_pairs_that_have_met():
    small = {"hidden": 4, "embedding": 2}
    toy, agents = toy_population(
        [{"name": "a", "count": 16, "sender": small, "receiver": small}],
        game={"vocab_size": 3, "max_length": 1},
        train={"steps": 100, "batch_size": 6},
        evaluation={"validation_games": 10},
        generations={"every": 95},
    )
    (event,) = (event for event in toy.trainer(agents).run(toy.exam("val")) if event.validation)
    since_birth = {pair for step in range(95, 100) for pair in toy.schedule.pairs(step)}
    assert {pair for pair in event.validation if 0 in pair} == {pair for pair in since_birth if 0 in pair}
    assert len(event.validation) == 240 - 20
