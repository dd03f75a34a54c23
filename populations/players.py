"""A player is an agent as a game meets it: something that sees, speaks or answers."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

import torch
from torch import Tensor

from refpop.agents.agent import Agent, rows_per_pass
from refpop.agents.learners import Feedback, Reinforce, add_gumbel_noise
from refpop.agents.perception import Percept, Table
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Utterance, greedy
from refpop.common.errors import InputError
from refpop.envs.message import Message

T = TypeVar("T")
HEAD = "game_head"
CHOICE_ENTROPY_BONUS = 0.3
PRODUCTS_PER_LOOK_UP, CANDIDATES_PER_PASS, PAIRINGS_PER_PASS = 32, 8192, 2**16


class Player(ABC):
    """In training it samples its symbols and sees noisy views. Otherwise it is greedy and sees plain ones."""

    training = False
    scripted = False  # whether it only points at one of a game's own candidates
    generator: torch.Generator  # in training
    _choices: tuple[Utterance, ...] = ()

    @abstractmethod
    def see(self, items: Tensor) -> Percept:
        """Its features [..., D], and any concepts, of items of any shape."""

    @abstractmethod
    def speak(self, seen: Percept | Tensor) -> Message:
        """Its message for each row of [B, D], as it comes out of the channel."""

    def describe(self, items: Tensor) -> Message:
        """Its message about each of the items [B]."""
        return self.speak(self.see(items))

    @abstractmethod
    def read(self, message: Message) -> Tensor:
        """[B, H]: what its receiver makes of each message."""

    @abstractmethod
    def score(self, message: Message, pool: Tensor, slots: Tensor | None = None) -> Tensor:
        """[B, C]: how well each message fits the items `pool[slots]`, or else all of `pool` [C]."""

    @abstractmethod
    def head(self, *inputs: Tensor) -> Tensor:
        """Its own copy of the game's head for its role."""

    def choose(self, logits: Tensor) -> Tensor:
        """[B, ...]: one of the last dimension's options, for a cost that no gradient passes through.

        In training it is sampled, and the player learns it by the policy gradient. Otherwise it is the best.
        """
        if not self.training or self.scripted:
            return logits.argmax(-1)
        picked = greedy(add_gumbel_noise(logits.detach().float(), self.generator))
        self._choices += (Utterance(picked, logits),)
        return picked.argmax(-1)

    def choice_loss(self, cost: Tensor, reward: Tensor) -> Tensor | None:
        """[..., B]: what it minimises so that it learns to `choose`, if it did."""
        losses = []
        for made in self._choices:
            choice = Utterance(*(each.reshape(*cost.shape, -1, each.shape[-1]) for each in made))
            feedback = Feedback(cost, reward, torch.ones_like(choice.symbols[..., 0]))
            losses.append(Reinforce(entropy_bonus=CHOICE_ENTROPY_BONUS).loss(choice, feedback, 0))
        return torch.stack(losses).sum(0) if losses else None


def every_slot(games: torch.Size, pool: Tensor) -> Tensor:
    return torch.arange(pool.shape[-1], device=pool.device).expand(*games, -1)


class Greedy(Player):
    """One agent with frozen weights. It works on each item and each message once, whoever it meets.

    Between games, one may set its listener model's `embedding` [episodes, E], which the games take in turn;
    the generator of the channel's `noise`; and a `tamper` that changes what it says, for a control.
    """

    def __init__(self, agent: Agent, role: str) -> None:
        self.agent, self._module = agent, agent.speaker if role == "sender" else agent.receiver
        if self._module is None:
            raise InputError(f"agent '{agent.name}' has no {role}")
        self.scripted = bool(agent.receiver and agent.receiver.scripted)
        self.embedding: Tensor | None = None
        self.noise = torch.Generator().manual_seed(0)
        self.tamper: Callable[[Message], Message] = lambda message: message
        self._memos: dict[str, tuple[tuple[Tensor | None, ...], object]] = {}

    def see(self, items: Tensor) -> Percept:
        return self.agent.see(items)

    def speak(self, seen: Percept | Tensor) -> Message:
        return self._send(self._say(seen))

    def describe(self, items: Tensor) -> Message:
        def said() -> Message:
            if self.embedding is not None:
                return self._say(self.see(items))
            targets, of_game = items.unique(return_inverse=True)
            return Message.distinct(self.agent.channel, self.agent.describe(targets), of_game)

        return self._send(self._memo("said", said, items, self.embedding))

    def read(self, message: Message) -> Tensor:
        return message.each_game(self._queries(message))

    @torch.no_grad()
    def score(self, message: Message, pool: Tensor, slots: Tensor | None = None) -> Tensor:
        receiver, said = (
            self._receiver,
            message.each_game(torch.arange(len(message.sent), device=pool.device)),
        )
        slots = every_slot(said.shape, pool) if slots is None else slots
        if receiver.overrides("forward") or receiver.overrides("rate"):
            return self._rate(message, said, pool, slots)
        queries = self._queries(message)
        keys = self._memo("keys", lambda: receiver.see(self.see(pool).features), pool)
        if len(queries) * len(keys) <= PRODUCTS_PER_LOOK_UP * slots.numel():
            return (queries @ keys.T)[said[:, None], slots]
        # Among many images, most of those products would never be looked at.
        games = max(1, CANDIDATES_PER_PASS // slots.shape[1])
        parts = zip(said.split(games), slots.split(games), strict=True)
        return torch.cat([(keys[shown] * queries[heard][:, None]).sum(-1) for heard, shown in parts])

    @torch.no_grad()
    def head(self, *inputs: Tensor) -> Tensor:
        output: Tensor = getattr(self._module, HEAD).eval()(*inputs)
        return output

    @property
    def _receiver(self) -> Receiver:
        if self.agent.receiver is None:
            raise InputError(f"agent '{self.agent.name}' has no receiver")
        return self.agent.receiver.eval()

    def _rate(self, message: Message, said: Tensor, pool: Tensor, slots: Tensor) -> Tensor:
        """A few games at a time, since such a receiver may set every message against every image."""
        games = min(rows_per_pass(message.channel), max(1, int((PAIRINGS_PER_PASS / slots.shape[1]) ** 0.5)))
        features, scores = self.see(pool).features, []
        for heard, shown in zip(said.split(games), slots.split(games), strict=True):
            few, among = shown.unique(return_inverse=True)
            scores.append(
                self._receiver.rate(message.channel.as_vectors(message.sent[heard]), features[few], among)
            )
        return torch.cat(scores)

    @torch.no_grad()
    def _queries(self, message: Message) -> Tensor:
        channel = message.channel
        parts = map(channel.as_vectors, message.sent.split(rows_per_pass(channel)))
        return self._memo(
            "queries", lambda: torch.cat([self._receiver.read(part) for part in parts]), message.sent
        )

    def _say(self, seen: Percept | Tensor) -> Message:
        seen = Percept(seen) if isinstance(seen, Tensor) else seen
        embedding, games = self.embedding, len(seen.features)
        if embedding is not None:
            embedding = embedding[torch.arange(games, device=embedding.device) % len(embedding)]
        return Message.distinct(self.agent.channel, self.agent.say(seen, embedding))

    def _send(self, message: Message) -> Message:
        return self.tamper(message.with_noise(self.noise))

    def _memo(self, name: str, work: Callable[[], T], *given: Tensor | None) -> T:
        """The last result of this kind, if it was for the very same tensors."""
        if name not in self._memos or any(map(operator.is_not, self._memos[name][0], given)):
            self._memos[name] = given, work()
        return cast(T, self._memos[name][1])


@torch.no_grad()
def rate_features(agent: Agent, messages: Tensor, candidates: Tensor) -> Tensor:
    """[B, C]: an agent's scores for messages [B, L] and any rows of features [B, C, D]."""
    flat, channel = agent.perception.eval().look(candidates.flatten(0, 1)), agent.channel
    player = Greedy(replace(agent, perception=Table(flat.features)), "receiver")
    pool = torch.arange(len(flat.features), device=candidates.device)
    heard = messages if channel.continuous else channel.transmit(messages)
    return player.score(Message(channel, heard), pool, pool.view(candidates.shape[:2]))
