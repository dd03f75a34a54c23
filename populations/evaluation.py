"""Score pairs on fixed games, with greedy, discrete messages."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Player
from refpop.common.progress import Track, silent
from refpop.common.seeds import derive_seed
from refpop.datasets.imageset import Indices
from refpop.envs.channel import Channel
from refpop.envs.pairing import Pair
from refpop.envs.rules import Deal, Dealer, wins
from refpop.populations.acquaintance import get_acquainted

GAMES_PER_DEAL = 500
PRACTICE_EPISODES = 200


def all_pairs(agents: Sequence[Agent]) -> list[Pair]:
    """Every sender with every other agent's receiver."""
    senders = [place for place, agent in enumerate(agents) if agent.speaker is not None]
    receivers = [place for place, agent in enumerate(agents) if agent.receiver is not None]
    return [(sender, receiver) for sender in senders for receiver in receivers if sender != receiver]


class Said(NamedTuple):
    distinct: Tensor  # [U, L] messages
    of_game: Tensor  # [games]: which of them is sent


def _distinct(messages: Tensor) -> Said:
    # Not every device can find unique rows.
    return Said(*(part.to(messages.device) for part in messages.cpu().unique(dim=0, return_inverse=True)))


class Played(NamedTuple):
    pair: Pair
    said: Said
    choices: Tensor  # [games]
    misled: Tensor  # [games]: the choices when messages are shuffled among the games


class Scores(NamedTuple):
    accuracy: dict[Pair, float]
    shuffled: dict[Pair, float]


class Adaptation(NamedTuple):
    accuracy_by_games: dict[int, float]  # by practice games played
    swapped_embedding: float | None  # None for a sender with only one partner


class Exam:
    """Games that depend on the data and the seed alone, so every pair and condition sits the same ones.

    A sender with a listener model first plays episodes of `practice_games` other games with its partner,
    and each exam game then continues one of those episodes.
    """

    def __init__(
        self,
        dealer: Dealer,
        channel: Channel,
        games: int,
        practice_games: int,
        seed: int,
        device: torch.device,
    ) -> None:
        """`dealer` is on the CPU, so that the games do not depend on the device either."""
        self._dealer, self._practice_games, self._device = dealer, practice_games, device
        self._channel, self._noise_seed = channel, derive_seed(seed, "noise")
        self._generator = torch.Generator().manual_seed(derive_seed(seed, "exam"))
        self.deal = self._deal(games)
        self._shuffle = torch.randperm(games, generator=self._generator).to(device)
        self._targets, self._target_of_game = self.deal.target_image.unique(return_inverse=True)

    def play(self, players: Sequence[Player], pairs: Sequence[Pair]) -> Iterator[Played]:
        """Each sender describes each target once, and each receiver looks at each image once."""

        @cache
        def said_to_all(sender: int) -> Said:
            distinct, of_target = _distinct(players[sender].describe_images(self._targets))
            return self._received(Said(distinct, of_target[self._target_of_game]))

        partners: dict[int, list[int]] = {}
        for sender, receiver in pairs:
            partners.setdefault(receiver, []).append(sender)
        for receiver, senders in partners.items():
            point = players[receiver].pointer(self.deal)
            for sender in senders:
                speaker = players[sender]
                if isinstance(speaker, Agent) and (model := speaker.listener_model):
                    said = self._said(
                        speaker,
                        get_acquainted(speaker, model, players[receiver], self._practice, self._noise_seed)[
                            -1
                        ],
                    )
                else:
                    said = said_to_all(sender)
                choices, misled = point(
                    said.distinct, torch.stack([said.of_game, said.of_game[self._shuffle]])
                )
                yield Played((sender, receiver), said, choices, misled)

    def score(self, players: Sequence[Player], pairs: Sequence[Pair], track: Track = silent) -> Scores:
        scores = Scores(dict.fromkeys(pairs, 0.0), dict.fromkeys(pairs, 0.0))
        for played in track(self.play(players, pairs), len(pairs), "Scoring pairs"):
            scores.accuracy[played.pair] = self._share_won(played.choices)
            scores.shuffled[played.pair] = self._share_won(played.misled)
        return scores

    def blank_accuracy(self, receiver: Player) -> float:
        """When every message is all zeros."""
        blank = torch.zeros(1, self._channel.max_length, dtype=torch.long, device=self._device)
        return self._share_won(receiver.pointer(self.deal)(blank, 0 * self.deal.target[None])[0])

    def class_naming_accuracy(self, labels: Indices) -> float:
        """For a receiver that is told the target's class without fail, and guesses within it."""
        shown, wanted = (
            labels[self.deal.candidates.cpu().numpy()],
            labels[self.deal.target_image.cpu().numpy()],
        )
        return float((1 / (shown == wanted[:, None]).sum(1)).mean())

    def adaptation(self, sender: Agent, receivers: Sequence[Player]) -> Adaptation:
        """Mean accuracy as practice goes on, and when each receiver is addressed as the next one."""
        model = sender.listener_model
        if model is None:
            raise ValueError(f"agent '{sender.name}' has no listener model")
        histories = [
            get_acquainted(sender, model, receiver, self._practice, self._noise_seed)
            for receiver in receivers
        ]
        pointers = [receiver.pointer(self.deal) for receiver in receivers]

        def accuracy(games: int, shift: int = 0) -> float:
            said = (self._said(sender, history[games]) for history in histories[shift:] + histories[:shift])
            pairs = zip(pointers, said, strict=True)
            return fmean(
                self._share_won(point(each.distinct, each.of_game[None])[0]) for point, each in pairs
            )

        last = self._practice_games
        curve = {games: accuracy(games) for games in sorted({0, 1, 2, 5, 10, 20, 50, last}) if games <= last}
        return Adaptation(curve, accuracy(last, shift=1) if len(receivers) > 1 else None)

    @cached_property
    def _practice(self) -> list[Deal]:
        return [self._deal(PRACTICE_EPISODES) for _ in range(self._practice_games)]

    def _said(self, sender: Agent, embeddings: Tensor) -> Said:
        episode = torch.arange(len(self.deal.target), device=self._device) % len(embeddings)
        messages = sender.describe_images(self.deal.target_image, embeddings[episode])
        return self._received(_distinct(messages))

    def _received(self, said: Said) -> Said:
        """Every pair meets the same noise."""
        if not self._channel.noise:
            return said
        static = torch.Generator().manual_seed(self._noise_seed)
        return _distinct(self._channel.corrupt(said.distinct[said.of_game], static))

    def _share_won(self, choices: Tensor) -> float:
        return int(wins(choices, self.deal.target).sum()) / len(choices)

    def _deal(self, games: int) -> Deal:
        """Independent games, with their images gathered in one pool."""
        sizes = (min(GAMES_PER_DEAL, games - done) for done in range(0, games, GAMES_PER_DEAL))
        deals = [self._dealer.deal(size, 1, self._generator) for size in sizes]
        pool, slots = torch.cat([deal.candidates[:, 0] for deal in deals]).unique(return_inverse=True)
        target = torch.cat([deal.target[:, 0] for deal in deals])
        return Deal(pool.to(self._device), slots.to(self._device), target.to(self._device))
