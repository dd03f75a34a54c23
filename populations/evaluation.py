"""Score pairs on fixed games, with greedy, discrete messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_seed
from refpop.envs.message import Message
from refpop.envs.pairing import Pair
from refpop.populations.games.base import Game, Outcome, notes_on
from refpop.populations.players import Greedy

PRACTICE_EPISODES = 200
Tamper = Callable[[Message, Tensor], Message]  # also given a fixed permutation of the games


def all_pairs(agents: Sequence[Agent]) -> list[Pair]:
    """Every sender with every other agent's receiver."""
    senders = [number for number, agent in enumerate(agents) if agent.speaker is not None]
    receivers = [number for number, agent in enumerate(agents) if agent.receiver is not None]
    return [(sender, receiver) for sender in senders for receiver in receivers if sender != receiver]


def as_spoken(message: Message, order: Tensor) -> Message:
    return message


def shuffled(message: Message, order: Tensor) -> Message:
    """Each game gets another game's message."""
    return replace(
        message, of_game=message.each_game(torch.arange(len(message.sent), device=order.device))[order]
    )


def blank(message: Message, order: Tensor) -> Message:
    """Every message is all zeros."""
    return Message(message.channel, order.new_zeros(1, message.channel.max_length), 0 * order)


class Adaptation(NamedTuple):
    accuracy_by_games: dict[int, float]  # by practice games played
    swapped_embedding: float | None  # None for a sender with only one partner


class Exam:
    """Games that depend on the data and the seed alone, so every pair and condition sits the same ones.

    A sender with a listener model first plays episodes of `practice_games` from `practice_split` with its
    partner, and each exam game then continues one of those episodes.
    """

    def __init__(
        self,
        game: Game,
        split: str,
        games: int,
        seed: int = 0,
        practice_games: int = 10,
        practice_split: str = "train",
    ) -> None:
        self.game, self.games = game, games
        self._practice_games, self._practice_split = practice_games, practice_split
        self._noise_seed = derive_seed(derive_seed(seed, split), "noise")
        # On the CPU, so that the games do not depend on the device either.
        self._generator = torch.Generator().manual_seed(derive_seed(derive_seed(seed, split), "exam"))
        most, device = game.most_games_per_deal, game.items.labels.device
        sizes = [min(most, games - done) for done in range(0, games, most)]
        self.deals = [game.deal(split, size, self._generator) for size in sizes]
        self._orders = [torch.randperm(size, generator=self._generator).to(device) for size in sizes]

    def accuracy(
        self, agents: Sequence[Agent], pairs: Sequence[Pair], tamper: Tamper = as_spoken
    ) -> dict[Pair, float]:
        return {
            pair: means["accuracy"] for pair, means in self.score(agents, pairs, {"accuracy": tamper}).items()
        }

    def score(
        self,
        agents: Sequence[Agent],
        pairs: Sequence[Pair],
        tampers: Mapping[str, Tamper] | None = None,
        track: Track = silent,
    ) -> dict[Pair, dict[str, float]]:
        """Each pair's mean reward under each named tamper, and the means of the game's own readings."""
        tampers = tampers or {"accuracy": as_spoken}
        totals: dict[Pair, dict[str, float]] = {pair: defaultdict(float) for pair in pairs}
        played = self.play(agents, pairs, list(tampers.values()))
        for pair, outcomes in track(played, len(pairs) * len(self.deals), "Scoring pairs"):
            rewards = {name: outcome.reward for name, outcome in zip(tampers, outcomes, strict=True)}
            for name, values in {**outcomes[0].readings, **rewards}.items():
                totals[pair][name] += float(values.cpu().double().sum())
        return {
            pair: {name: total / self.games for name, total in sums.items()} for pair, sums in totals.items()
        }

    def play(
        self, agents: Sequence[Agent], pairs: Sequence[Pair], tampers: Sequence[Tamper] = (as_spoken,)
    ) -> Iterator[tuple[Pair, list[Outcome]]]:
        """For each deal and pair, its outcome under each tamper. A player meets all its partners in a row."""
        partners = defaultdict(list)
        for sender, receiver in pairs:
            partners[receiver].append(sender)
        speaking = cache(lambda number: Greedy(agents[number], "sender"))
        for deal in range(len(self.deals)):
            for receiver, senders in partners.items():
                listener = Greedy(agents[receiver], "receiver")
                for sender in senders:
                    speaker = speaking(sender)
                    embedding = (
                        self._acquainted(speaker, listener)[-1] if speaker.agent.listener_model else None
                    )
                    yield (
                        (sender, receiver),
                        [self._play(deal, speaker, listener, embedding, each) for each in tampers],
                    )

    def adaptation(self, sender: Agent, receivers: Sequence[Agent]) -> Adaptation:
        """Mean accuracy as practice goes on, and when each receiver is addressed as the next one."""
        speaker, listeners = Greedy(sender, "sender"), [Greedy(agent, "receiver") for agent in receivers]
        histories = [self._acquainted(speaker, listener) for listener in listeners]

        def accuracy(games: int, shift: int = 0) -> float:
            rewards = [
                self._play(deal, speaker, listener, history[games], as_spoken).reward
                for listener, history in zip(listeners, histories[shift:] + histories[:shift], strict=True)
                for deal in range(len(self.deals))
            ]
            return float(torch.cat(rewards).cpu().double().mean())

        last = self._practice_games
        curve = {games: accuracy(games) for games in sorted({0, 1, 2, 5, 10, 20, 50, last}) if games <= last}
        return Adaptation(curve, accuracy(last, shift=1) if len(receivers) > 1 else None)

    @torch.no_grad()
    def _play(
        self, deal: int, sender: Greedy, receiver: Greedy, embedding: Tensor | None, tamper: Tamper
    ) -> Outcome:
        order = self._orders[deal]
        sender.embedding, sender.tamper = embedding, partial(tamper, order=order)  # type: ignore[call-arg]
        # Every pair meets the same noise.
        sender.noise.manual_seed(self._noise_seed + deal)
        return self.game.play(self.deals[deal], sender, receiver)

    @cached_property
    def _practice(self) -> list[Any]:
        return [
            self.game.deal(self._practice_split, PRACTICE_EPISODES, self._generator)
            for _ in range(self._practice_games)
        ]

    @torch.no_grad()
    def _acquainted(self, sender: Greedy, receiver: Greedy) -> list[Tensor]:
        """The embeddings [episodes, E] after 0, 1, 2... games. Each deal holds one game of every episode."""
        sender, receiver = Greedy(sender.agent, "sender"), Greedy(receiver.agent, "receiver")
        if (model := sender.agent.listener_model) is None:
            raise ValueError(f"agent '{sender.agent.name}' has no listener model")
        if model.told_among:
            return [model.embed(model.read(model.told(receiver.agent.number)), 1)] * (
                self._practice_games + 1
            )
        embeddings, read = [model.stranger([PRACTICE_EPISODES])], []
        sender.noise.manual_seed(self._noise_seed)
        for deal in self._practice:
            sender.embedding = embeddings[-1]
            played = self.game.play(deal, sender, receiver)
            read.append(model.read(notes_on(played, lambda items: sender.see(items).joined())))
            embeddings.append(model.embed(torch.stack(read).sum(0), len(read)))
        return embeddings
