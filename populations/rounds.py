"""One batch of games for several pairs, and the gradients that it gives."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from refpop.agents.agent import Agent, LossTerm
from refpop.agents.scripts import ScriptedSender
from refpop.agents.stacking import opts_in, shape_of
from refpop.common.hardware import Hardware, initialising
from refpop.common.seeds import derive_seed
from refpop.common.streams import Streams
from refpop.common.threads import on_threads, thread_count
from refpop.envs.pairing import Pair
from refpop.populations.games.base import Game, Outcome, notes_on
from refpop.populations.learning_players import Learning, Side, Team
from refpop.populations.players import HEAD
from refpop.populations.schedule import Schedule

PRACTICE_WAVES, GAMES_PER_WAVE = 2, 32
# In training, as a multiple of the practice games in evaluation.
LONGEST_EPISODE = 1.5
# Pairs are played a group at a time, so memory does not grow with the population.
PAIRS_PER_GROUP = {"cpu": 16}
PAIRS_PER_GROUP_ELSEWHERE = 64
# Weights times games, from which a role's products are worth sharing among torch's own threads.
LARGE_ROLE = 30_000_000
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Training:
    """How agents learn from a game. These are the config's keys of the same names."""

    learning_rate: float = 3e-3
    max_gradient_norm: float | None = 1.0
    weight_decay: float = 0.3
    feature_noise: float = 0.4
    different_views: bool = False
    length_cost: float = 0.0
    practice_games: int = 10
    cuda_graphs: bool = False


class Turn(NamedTuple):
    """All that a pair's games take from the number of the step."""

    generator: torch.Generator
    view_factor: int  # these two pick each item's view
    view_offset: int
    progress: float  # through the sender's life


class Gradients(NamedTuple):
    readings: dict[Pair, dict[str, float]]
    norms: list[tuple[Sequence[nn.Module], Tensor]]  # before clipping, for the members of each stack


class Rounds:
    """A pair's games depend on the seed, the step and the pair alone, whoever is played with it."""

    def __init__(
        self, agents: Sequence[Agent], game: Game, schedule: Schedule, training: Training, hardware: Hardware
    ) -> None:
        self.agents, self.game, self.schedule, self.training, self.hardware = (
            agents,
            game,
            schedule,
            training,
            hardware,
        )
        self.shapes: dict[nn.Module, Hashable] = {}
        for agent in agents:
            if speaker := agent.speaker:
                self.shapes[speaker] = shape_of(speaker, list(speaker.children())), agent.perception.width
            if receiver := agent.receiver:
                parts = [receiver, *([getattr(receiver, HEAD)] if hasattr(receiver, HEAD) else [])]
                self.shapes[receiver] = shape_of(receiver, parts), agent.perception.concept_width
        self._built_in = [all(map(_is_ours, nn.ModuleDict(agent.modules()).modules())) for agent in agents]
        kinds = list(dict.fromkeys(self.shapes.values()))
        self._kinds = [kinds.index(self.shapes[agent.speaker]) if agent.speaker else -1 for agent in agents]
        weights = max(sum(weight.numel() for weight in module.parameters()) for module in self.shapes)
        self._large = weights * schedule.batch_size >= LARGE_ROLE
        # Once glibc has freed a block this large, it keeps a step's memory rather than have it cleared anew.
        torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")

    @property
    def threads(self) -> int:
        return thread_count() if self.hardware.device.type == "cpu" else 1

    def spread(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """On our threads, unless torch's own suit the work better, or the device is no CPU."""
        torchs = self._large and len(self.agents) < 2 * torch.get_num_threads()
        return (
            on_threads(work, items)
            if self.hardware.device.type == "cpu" and not torchs
            else list(map(work, items))
        )

    def learn(self, pairs: Sequence[Pair], step: int, measure: bool = False) -> list[Gradients]:
        """Play the pairs, and leave each role's clipped gradient on its weights."""
        learn = partial(self._learn, step=step, measure=measure)
        ours = [pair for pair in sorted(pairs) if self._is_ours(pair)]
        learned = self.spread(learn, self.groups(ours, self.threads))
        # Users' code may draw on torch's global generator, as dropout does, so its groups take turns.
        for group in self.groups(sorted(set(pairs) - set(ours))):
            with initialising(derive_seed(self.schedule.seed, "parts", step, *group[0])):
                learned.append(learn(group))
        return learned

    def groups(self, pairs: Sequence[Pair], threads: int = 1) -> list[list[Pair]]:
        """Pairs that can be played at once, with like senders together, shared out evenly among threads."""
        mixes = vars(type(self.game)).get("mixes_shapes")
        alike: dict[Hashable, list[Pair]] = {}
        for pair in sorted(filterfalse(self._plays_alone, pairs), key=lambda pair: self._kinds[pair[0]]):
            roles = self.agents[pair[0]].speaker, self.agents[pair[1]].receiver
            alike.setdefault(mixes or tuple(self.shapes[role] for role in roles if role), []).append(pair)
        most, groups = PAIRS_PER_GROUP.get(self.hardware.device.type, PAIRS_PER_GROUP_ELSEWHERE), []
        for each in alike.values():
            count = min(len(each), threads * math.ceil(len(each) / most))
            groups += [each[i * len(each) // count : (i + 1) * len(each) // count] for i in range(count)]
        return groups + [[pair] for pair in pairs if self._plays_alone(pair)]

    def _is_ours(self, pair: Pair) -> bool:
        return (
            _is_ours(self.game)
            and not self._plays_alone(pair)
            and all(self._built_in[agent] for agent in pair)
        )

    def _learn(self, pairs: Sequence[Pair], step: int, measure: bool) -> Gradients:
        outcome, sender, receiver = self.play(pairs, step)
        speaking, listening = (self.agents[number] for number in pairs[0])
        outcome = self._backward(outcome, sender, receiver, speaking, listening)
        for role, agent in (("sender", speaking), ("receiver", listening)):
            if agent.on_rewards and agent.update_probability:
                agent.on_rewards(role, outcome.reward.detach())
        most = self.training.max_gradient_norm or math.inf
        stacks = [each.stack for each in (*sender.stacks, *receiver.stacks)]
        norms = [(stack.members, stack.hand_out_gradients(most)) for stack in stacks]
        return Gradients(
            _readings(pairs, outcome, sender) if measure else {}, [each for each in norms if len(each[1])]
        )

    def play(self, pairs: Sequence[Pair], step: int) -> tuple[Outcome, Learning | Team, Learning | Team]:
        senders, receivers = (
            list(sides) for sides in zip(*(self._sides(pair, step) for pair in pairs), strict=True)
        )
        # Senders that model their listener first play it without learning, to have games to go by: one wave
        # as strangers, and one as they would speak after that.
        curious = [i for i, side in enumerate(senders) if side.notes is not None and not len(side.notes)]
        for _ in range(PRACTICE_WAVES if curious else 0):
            with torch.no_grad():
                played, *_ = self._play(
                    [senders[i] for i in curious], [receivers[i] for i in curious], GAMES_PER_WAVE
                )
                for row, i in enumerate(curious):
                    senders[i] = _with_notes(senders[i], played, row if played.cost.ndim > 1 else ...)
        return self._play(senders, receivers, self.schedule.batch_size)

    def _plays_alone(self, pair: Pair) -> bool:
        sender, receiver = self.agents[pair[0]], self.agents[pair[1]]
        scripted = receiver.receiver is not None and receiver.receiver.scripted
        own = sender.sender_losses or receiver.receiver_losses or sender.on_rewards or receiver.on_rewards
        return not opts_in(self.game) or scripted or bool(own)

    def _turn(self, pair: Pair, step: int) -> Turn:
        seed = derive_seed(self.schedule.seed, "step", step, *pair)
        progress = self.schedule.progress(pair[0], step)
        return Turn(self.hardware.generator(seed), seed % 2**31 | 1, seed >> 32, progress)

    def _sides(self, pair: Pair, step: int) -> tuple[Side, Side]:
        sender, receiver = self.agents[pair[0]], self.agents[pair[1]]
        turn, notes = self._turn(pair, step), None
        generator, progress = turn.generator, turn.progress
        if model := sender.listener_model:
            notes = (
                model.told(receiver.number)
                if model.told_among
                else model.reading.bias.new_empty(0, model.note_width)
            )
        rows = partial(_rows, self.game.items.views, turn)
        other_rows = partial(rows, other=True) if self.training.different_views else rows
        return (
            Side(sender, sender.speaker, self.shapes[sender.speaker], generator, rows, progress, notes),  # type: ignore[index]
            Side(receiver, receiver.receiver, self.shapes[receiver.receiver], generator, other_rows),  # type: ignore[index]
        )

    def _play(
        self, senders: Sequence[Side], receivers: Sequence[Side], games: int
    ) -> tuple[Outcome, Learning | Team, Learning | Team]:
        kind, training = Team if senders[1:] else Learning, self.training
        generator = Streams.of([side.generator for side in senders]) if senders[1:] else senders[0].generator
        deal = self.game.deal("train", games, generator)
        sender, receiver = (
            kind(sides, training.feature_noise, LONGEST_EPISODE * training.practice_games)
            for sides in (senders, receivers)
        )
        with self.hardware.autocast():
            outcome = self.game.play(deal, sender, receiver)
        if not isinstance(outcome, Outcome):
            raise TypeError(f"play should return an Outcome, not {type(outcome).__name__}")
        cost = outcome.cost.float()
        if training.length_cost:
            cost = cost + training.length_cost * outcome.message.lengths
        opaque = not outcome.cost.requires_grad
        return (
            replace(outcome, cost=cost.detach() if opaque else cost, reward=outcome.reward.float()),
            sender,
            receiver,
        )

    def _backward(
        self,
        outcome: Outcome,
        sender: Learning | Team,
        receiver: Learning | Team,
        speaking: Agent,
        listening: Agent,
    ) -> Outcome:
        """A role's own loss terms move its weights alone, and join the readings. Such a pair plays alone."""
        cost, opaque, readings = outcome.cost.detach(), None, dict(outcome.readings)
        for role, player, terms in (
            ("receiver", receiver, listening.receiver_losses),
            ("sender", sender, speaking.sender_losses),
        ):
            for name, term in self.terms(terms, outcome).items():
                readings[f"{role}_loss_{name}"] = term.detach()
                if term.requires_grad and (weights := list(player.stacks[0].stack.weights)):
                    term.mean().backward(inputs=weights, retain_graph=True)
                if player is sender:
                    cost = cost + term.detach()
                    opaque = opaque if term.requires_grad else term + (0 if opaque is None else opaque)
        loss = outcome.cost + sender.own_loss(cost, outcome.reward, opaque, not outcome.cost.requires_grad)
        for player, own in ((sender, cost), (receiver, outcome.cost.detach())):
            if (choosing := player.choice_loss(own, outcome.reward)) is not None:
                loss = loss + choosing
        if loss.requires_grad:
            loss.mean(-1).sum().backward()
        return replace(outcome, readings=readings)

    def terms(self, terms: Sequence[LossTerm], outcome: Outcome) -> dict[str, Tensor]:
        """Each term's cost for each game, by its function's name."""
        if not terms:
            return {}
        items = self.game.items
        attributes = None if items.attributes is None else items.attributes[outcome.target]
        about = replace(outcome, labels=items.labels[outcome.target], attributes=attributes)
        costs: dict[str, Tensor] = {}
        for number, term in enumerate(terms, 1):
            name = getattr(getattr(term, "func", term), "__name__", type(term).__name__).strip("<>")
            costs[f"{name}_{number}" if name in costs else name] = term(about).float().expand_as(outcome.cost)
        return costs


def _is_ours(part: object) -> bool:
    built_in = type(part).__module__.startswith("refpop.") and not isinstance(part, ScriptedSender)
    return built_in or isinstance(part, nn.ModuleList | nn.ModuleDict)


def _rows(views: Tensor | None, turn: Turn, items: Tensor, other: bool = False) -> Tensor:
    """A view of each item, by a hash, so that both players get the same one or, if `other`, never do."""
    if views is None or (count := views.shape[1]) == 1:
        return items
    mixed = (items * turn.view_factor + turn.view_offset) >> 12
    return views[items, (mixed + 1 + mixed // count % (count - 1) if other else mixed) % count]


def _with_notes(side: Side, played: Outcome, pair: object) -> Side:
    notes = notes_on(played, lambda items: side.agent.perception(side.rows(items)).joined(), pair)
    return replace(side, notes=notes if side.notes is None else torch.cat([side.notes, notes]))


@torch.no_grad()
def _readings(
    pairs: Sequence[Pair], outcome: Outcome, sender: Learning | Team
) -> dict[Pair, dict[str, float]]:
    values = {"loss": outcome.cost, "accuracy": outcome.reward, "entropy": sender.entropy()}
    values |= {"message_length": outcome.message.lengths, **outcome.readings}
    means = {name: value.float().reshape(len(pairs), -1).mean(-1).tolist() for name, value in values.items()}
    return {pair: {name: means[name][i] for name in means} for i, pair in enumerate(pairs)}
