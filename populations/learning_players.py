"""Players in training: one agent, a stack of like agents, or a team of such stacks."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.learners import Feedback, Reinforce, log_probability, mean_entropy
from refpop.agents.perception import Percept
from refpop.agents.senders import Utterance
from refpop.agents.stacking import Stack
from refpop.common.streams import Streams, normal
from refpop.envs.channel import Channel
from refpop.envs.message import Message
from refpop.populations.players import HEAD, Player, every_slot


@dataclass(frozen=True)
class Side:
    """One agent's part in one pair's games."""

    agent: Agent
    module: Any  # its speaker or its receiver
    shape: Hashable  # equal for sides that can be stacked
    generator: torch.Generator
    rows: Callable[[Tensor], Tensor]  # from items to the rows of the views that it is shown
    progress: float = 0.0  # through its life
    notes: Tensor | None = None  # [G, F]: what its listener model has of this partner


class Spoken(NamedTuple):
    utterance: Utterance
    heard: Tensor


class Learning(Player):
    """Sides of one shape. With more than one, every tensor has a leading dimension over them."""

    training = True

    def __init__(self, sides: Sequence[Side], feature_noise: float, recalled_games: float) -> None:
        self.sides, self._feature_noise, self._recalled_games = sides, feature_noise, recalled_games
        self.stack = Stack([side.module for side in sides])
        self.scripted = getattr(self.stack.module, "scripted", False)
        self.generator = Streams.of([side.generator for side in sides]) if sides[1:] else sides[0].generator
        self._spoken: list[Spoken] = []

    def see(self, items: Tensor) -> Percept:
        each = items if self.sides[1:] else items[None]
        seen = [
            side.agent.perception.train(side.agent.update_probability > 0)(side.rows(own.flatten()))
            for side, own in zip(self.sides, each, strict=True)
        ]
        features, concepts = Percept.merged(torch.stack, seen).map(
            lambda values: values.view(*items.shape, -1)
        )
        # Concepts get no noise: they multiply some senders' logits.
        if self._feature_noise and features.is_floating_point():
            features = features + normal(features.shape, self.generator, self._feature_noise)
        return Percept(features, concepts)

    def speak(self, seen: Percept | Tensor) -> Message:
        return self.utter(seen).with_noise(self.generator)

    def utter(self, seen: Percept | Tensor) -> Message:
        """Before the channel's noise."""
        speaker, first, embedding = self.stack.module, self.sides[0], None
        seen = Percept(seen) if isinstance(seen, Tensor) else seen
        if first.notes is not None:
            notes = torch.stack([side.notes for side in self.sides]) if self.sides[1:] else first.notes  # type: ignore[misc]
            games = seen.features.shape[:-1]
            embedding = speaker.listener_model.recall(notes, games, self._recalled_games, self.generator)
        choose = partial(speaker.learner.sample, generator=self.generator, progress=first.progress)
        utterance, channel = speaker(seen, choose, embedding), first.agent.channel
        vectors, carried = channel.transmit_one_hot(utterance.symbols)
        self._spoken.append(Spoken(utterance, Channel.heard(carried.detach())))
        return Message(channel, vectors)

    def read(self, message: Message) -> Tensor:
        reading: Tensor = self.stack.module.read(message.vectors)
        return reading

    def score(self, message: Message, pool: Tensor, slots: Tensor | None = None) -> Tensor:
        receiver, given = self.stack.module, (message.vectors, self.see(pool).features)
        if slots is None and receiver.overrides("rate"):
            slots = every_slot(message.vectors.shape[:-2], pool)
        scores: Tensor = receiver(*given) if slots is None else receiver.rate(*given, slots)
        return scores.float()

    def head(self, *inputs: Tensor) -> Tensor:
        output: Tensor = getattr(self.stack.module, HEAD)(*inputs)
        return output

    def own_loss(
        self, cost: Tensor, reward: Tensor, opaque: Tensor | None = None, by_reward: bool = False
    ) -> Tensor:
        """[..., B]: what its learner minimises besides `cost`.

        A learner that relies on gradients through its symbols gets none from `opaque`, which is part of the
        cost, nor `by_reward` from the rest. The policy gradient then stands in.
        """
        loss, progress = torch.zeros_like(cost), self.sides[0].progress
        for utterance, heard in self._spoken:
            feedback = Feedback(cost, reward, heard)
            loss = loss + self.stack.module.learner.loss(utterance, feedback, progress)
            if utterance.symbols.requires_grad and by_reward:
                loss = loss + Reinforce().loss(utterance, feedback, progress)
            elif utterance.symbols.requires_grad and opaque is not None:
                loss = loss + (opaque - opaque.mean(-1, keepdim=True)) * log_probability(utterance, heard)
        return loss

    @torch.no_grad()
    def entropy(self) -> Tensor:
        """[..., B]: nats per symbol of its first message."""
        utterance, heard = self._spoken[0]
        return mean_entropy(utterance.logits.float().log_softmax(-1), heard)

    @property
    def stacks(self) -> list["Learning"]:
        return [self]


class Team(Player):
    """One side of several pairs, whatever their shapes. Every tensor has a leading dimension over them."""

    training = True

    def __init__(self, sides: Sequence[Side], feature_noise: float, recalled_games: float) -> None:
        groups: dict[Hashable, list[int]] = {}
        for pair, side in enumerate(sides):
            groups.setdefault((side.shape, side.progress), []).append(pair)
        self._pairs, self._sides = list(groups.values()), sides
        self.stacks = [
            Learning([sides[i] for i in pairs], feature_noise, recalled_games) for pairs in self._pairs
        ]
        self.scripted = any(stack.scripted for stack in self.stacks)
        self.generator = Streams.of([side.generator for side in sides])

    def see(self, items: Tensor) -> Percept:
        joined = self._each(lambda stack, own: stack.see(own).joined(), items)
        return self._sides[0].agent.perception.parted(joined)

    def speak(self, seen: Percept | Tensor) -> Message:
        parts = (seen,) if isinstance(seen, Tensor) else seen
        return self._message(lambda stack, *own: stack.utter(Percept(*own)).sent, *parts)

    def describe(self, items: Tensor) -> Message:
        return self._message(lambda stack, own: stack.utter(stack.see(own)).sent, items)

    def read(self, message: Message) -> Tensor:
        return self._each(lambda stack, own: stack.read(Message(message.channel, own)), message.vectors)

    def score(self, message: Message, pool: Tensor, slots: Tensor | None = None) -> Tensor:
        def score(stack: Learning, own: Tensor, *shown: Any) -> Tensor:
            return stack.score(Message(message.channel, own), *shown)

        return self._each(score, message.vectors, pool, slots)

    def head(self, *inputs: Tensor) -> Tensor:
        return self._each(Learning.head, *inputs)

    def own_loss(
        self, cost: Tensor, reward: Tensor, opaque: Tensor | None = None, by_reward: bool = False
    ) -> Tensor:
        return self._each(partial(Learning.own_loss, by_reward=by_reward), cost, reward, opaque)

    def entropy(self) -> Tensor:
        return self._each(Learning.entropy)

    def _message(self, work: Callable[..., Tensor], *inputs: Tensor | None) -> Message:
        said = Message(self._sides[0].agent.channel, self._each(work, *inputs))
        return said.with_noise(self.generator)

    def _each(self, work: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        """Each stack works on its own pairs' rows, and the results return to the order of the pairs."""
        if len(self.stacks) == 1:
            return work(self.stacks[0], *inputs)
        by_pair: dict[int, Tensor] = {}
        rows = [None if values is None else values.unbind() for values in inputs]
        for pairs, stack in zip(self._pairs, self.stacks, strict=True):
            own = (
                each and (torch.stack([each[i] for i in pairs]) if pairs[1:] else each[pairs[0]])
                for each in rows
            )
            output = work(stack, *own)
            by_pair.update(zip(pairs, output.unbind() if pairs[1:] else [output], strict=True))
        return torch.stack([by_pair[pair] for pair in range(len(self._sides))])
