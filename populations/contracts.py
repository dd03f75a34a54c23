"""What senders, learners, receivers and games must do. Each check raises `Broken` with what is amiss."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from refpop.agents.learners import Feedback, Learner
from refpop.agents.perception import Percept
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Sender, Utterance, greedy
from refpop.agents.stacking import Stack, opts_in, shape_of
from refpop.envs.channel import Channel
from refpop.envs.message import Message
from refpop.populations.evaluation import Exam, as_spoken, blank, shuffled
from refpop.populations.games.base import Outcome
from refpop.populations.rounds import Rounds
from refpop.populations.training import Trainer

CANDIDATES = 3
TAKEN_READINGS = {"accuracy", "loss", "entropy", "message_length", "shuffled_messages"}


class Broken(Exception):
    """What a part should do, and does not."""


def expect(value: Any, shape: tuple[int | None, ...], what: str) -> None:
    sizes = tuple(value.shape) if isinstance(value, Tensor) else ()
    if len(sizes) != len(shape) or any(
        want not in (None, got) for want, got in zip(shape, sizes, strict=True)
    ):
        wanted = ", ".join(str(size or "any") for size in shape)
        raise Broken(
            f"{what} should be a tensor of shape [{wanted}], not {list(sizes) or type(value).__name__}"
        )
    if not value.isfinite().all():
        raise Broken(f"{what} holds NaN or infinity")


def check_sender(sender: Sender, seen: Percept, channel: Channel) -> None:
    chosen, games, concepts = [], len(seen.features), [seen.concepts] * sender.reads_concepts

    def choose(logits: Tensor) -> Tensor:
        expect(logits, (games, channel.vocab_size), "each position's logits for choose")
        chosen.append(greedy(logits) + logits - logits.detach())
        return chosen[-1]

    utterance = sender.train()(seen.features, choose, *concepts)
    if not isinstance(utterance, Utterance):
        raise Broken("forward should return Utterance(symbols, logits)")
    for name, values in utterance._asdict().items():
        expect(values, (games, channel.max_length, channel.vocab_size), name)
    if len(chosen) != channel.max_length or not torch.equal(torch.stack(chosen, -2), utterance.symbols):
        raise Broken("symbols should be what choose returned, called once for each position in order")
    if list(sender.parameters()) and not (utterance.symbols.requires_grad and utterance.logits.requires_grad):
        raise Broken("no gradient reaches its weights; do not detach the symbols or the logits")
    _check_stacking(
        sender,
        lambda module, rows, *more: module(rows, lambda x: x.softmax(-1), *more).logits,
        seen.features,
        *concepts,
    )


def check_learner(learner: Learner, games: int, channel: Channel) -> None:
    logits = torch.randn(games, channel.max_length, channel.vocab_size, requires_grad=True)
    samples = [learner.sample(position, torch.Generator(), 0.5) for position in logits.unbind(1)]
    expect(samples[0], (games, channel.vocab_size), "what sample returns")
    symbols = torch.stack(samples, 1)
    if not channel.continuous and not torch.allclose(symbols, greedy(symbols), atol=1e-4):
        raise Broken(
            "sample should return one-hot symbols, or training would send more than the channel carries"
        )
    feedback = Feedback(
        torch.rand(games), (torch.arange(games) % 2).float(), torch.ones(games, channel.max_length)
    )
    loss = learner.loss(Utterance(symbols, logits), feedback, 0.5)
    expect(loss, (games,), "the loss, one for each game,")
    if not (symbols.requires_grad or loss.requires_grad):
        raise Broken("neither its samples nor its loss give the sender a gradient")
    _check_stacking(
        learner,
        lambda module, *given: module.loss(Utterance(*given[:2]), Feedback(*given[2:]), 0.5),
        symbols,
        logits,
        *feedback,
    )


def check_receiver(receiver: Receiver, games: int, features: Tensor, channel: Channel) -> None:
    message = channel.as_vectors(torch.randint(1, channel.vocab_size, (games, channel.max_length)))
    slots = torch.randint(len(features), (games, CANDIDATES))
    if not (receiver.overrides("forward") or receiver.overrides("rate")):
        queries = receiver.eval().read(message)
        expect(queries, (games, None), "what read returns")
        expect(receiver.see(features), (len(features), queries.shape[1]), "what see returns")
    if not receiver.overrides("rate"):
        expect(scores := receiver.eval()(message, features), (games, len(features)), "what forward returns")
        if not torch.allclose(receiver(message[:2], features[:2]), scores[:2, :2], atol=1e-3):
            raise Broken("it should score each image on its own; to compare a game's candidates, write rate")
    expect(
        scores := receiver.train().rate(message.requires_grad_(), features, slots),
        slots.shape,
        "what rate returns",
    )
    if not scores.requires_grad or torch.autograd.grad(scores.sum(), message, allow_unused=True)[0] is None:
        raise Broken("no gradient reaches the message, so a Gumbel sender could not learn; avoid argmax")
    _check_stacking(receiver, lambda module, *given: module.rate(*given), message, features, slots)


def check_play(trainer: Trainer, test_games: int) -> None:
    """Of the game and the loss terms, with a trainer whose agents are one sender and then one receiver."""
    rounds, game, games = trainer.rounds, trainer.game, trainer.schedule.batch_size
    sender, receiver = trainer.agents
    outcome, _, listening = rounds.play([(0, 1)], 0)
    check_outcome(outcome, games)
    chose = listening.choice_loss(outcome.cost.detach(), outcome.reward) is not None
    if not (outcome.cost.requires_grad or chose or listening.scripted or receiver.receiver_losses):
        raise Broken(
            "no gradient passes through the cost, so the receiver could not learn; "
            "let it answer with receiver.choose(logits) in place of argmax"
        )
    for terms in (sender.sender_losses, receiver.receiver_losses):
        for name, term in rounds.terms(terms, outcome).items():
            expect(term, (games,), f"what {name} returns")
            if terms is receiver.receiver_losses and not term.requires_grad:
                raise Broken(f"{name} has no gradient, so it cannot train a receiver; use outcome.output")
    if opts_in(game) and not type(game).__module__.startswith("refpop."):
        _check_stacked_play(rounds, games)
    trainer.step(0, measure=True)
    exam = Exam(game, "val", test_games)
    for _, outcomes in exam.play(trainer.agents, [(0, 1)], [as_spoken, shuffled, blank]):
        check_outcome(outcomes[0], test_games)
    if not all(
        isinstance(value, int | float) for value in (game.chance() or 0, *game.controls(exam.deals).values())
    ):
        raise Broken("chance and controls should give plain numbers; wrap each in float()")


def check_outcome(outcome: Outcome, *games: int) -> None:
    values = {"cost": outcome.cost, "reward": outcome.reward, "target": outcome.target, **outcome.readings}
    for name, value in values.items():
        expect(value, games, f"the outcome's {name}, one for each game,")
    if not isinstance(outcome.message, Message):
        raise Broken("the outcome's message should be what the sender's describe or speak returned")
    if outcome.reward.min() < 0 or outcome.reward.max() > 1:
        raise Broken("rewards should lie from 0 to 1, since their mean is the accuracy")
    for name in outcome.readings.keys() & TAKEN_READINGS:
        raise Broken(f"refpop has its own reading named '{name}'; give yours another name")


def _check_stacked_play(rounds: Rounds, games: int) -> None:
    twins = [
        replace(each, speaker=deepcopy(each.speaker), receiver=deepcopy(each.receiver))
        for each in rounds.agents
    ]
    both = Rounds([*rounds.agents, *twins], rounds.game, rounds.schedule, rounds.training, rounds.hardware)
    if len(groups := both.groups([(0, 1), (2, 3)])) > 1:
        return
    try:
        check_outcome(both.play(groups[0], 0)[0], 2, games)
    except (Broken, RuntimeError, ValueError, IndexError) as error:
        raise Broken(
            f"it says that it is stackable, but fails with a leading dimension over pairs: {error}"
        ) from error


@torch.no_grad()
def _check_stacking(module: nn.Module, call: Callable[..., Tensor], *inputs: Any) -> None:
    """Beside a twin with other inputs, it must give what it gives alone."""
    if shape_of(module, [module]) != id(module):
        twins = (
            torch.stack([each, each.flip(0) * 2 if each.is_floating_point() else each]) for each in inputs
        )
        stacked = call(Stack([module] * 2).module.eval(), *twins)
        if not torch.allclose(stacked[0], call(module.eval(), *inputs), atol=1e-3):
            raise Broken("it says that it is stackable, but gives other values in a stack")
