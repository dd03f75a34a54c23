"""Score pairs on fixed games, with greedy, discrete messages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Pointer
from refpop.datasets.progress import Track, silent
from refpop.datasets.seeds import derive_seed
from refpop.envs.rules import Deal, Dealer, wins
from refpop.populations.pairing import Pair

GAMES_PER_DEAL = 500


class Player(Protocol):
    def describe_images(self, images: Tensor) -> Tensor: ...

    def pointer(self, deal: Deal) -> Pointer: ...


def all_pairs(agents: Sequence[Agent]) -> list[Pair]:
    """Every sender with every other agent's receiver."""
    senders = [place for place, agent in enumerate(agents) if agent.speaker is not None]
    receivers = [place for place, agent in enumerate(agents) if agent.receiver is not None]
    return [(sender, receiver) for sender in senders for receiver in receivers if sender != receiver]


class Scores(NamedTuple):
    accuracy: dict[Pair, float]
    shuffled: dict[Pair, float]  # with messages shuffled among the games


class Exam:
    """Games that depend on the data and the seed alone, so every pair and condition sits the same ones."""

    def __init__(self, dealer: Dealer, games: int, seed: int, device: torch.device) -> None:
        """`dealer` is on the CPU, so that the games do not depend on the device either."""
        generator = torch.Generator().manual_seed(derive_seed(seed, "exam"))
        deals = [
            dealer.deal(min(GAMES_PER_DEAL, games - done), 1, generator)
            for done in range(0, games, GAMES_PER_DEAL)
        ]
        pool, slots = torch.cat([deal.candidates[:, 0] for deal in deals]).unique(return_inverse=True)
        self.deal = Deal(
            pool.to(device), slots.to(device), torch.cat([deal.target[:, 0] for deal in deals]).to(device)
        )
        # A sender describes each distinct target once.
        self._targets, target_of_game = self.deal.target_image.unique(return_inverse=True)
        shuffle = torch.randperm(games, generator=generator).to(device)
        self._described = torch.stack([target_of_game, target_of_game[shuffle]])

    def messages(self, sender: Player) -> Tensor:
        """[games, L]."""
        return sender.describe_images(self._targets)[self._described[0]]

    def choices(self, players: Sequence[Player], pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Tensor]]:
        """Where each pair's receiver points, [2, games]: given each game's message, and given another's."""
        said = {
            sender: players[sender].describe_images(self._targets).unique(dim=0, return_inverse=True)
            for sender in dict.fromkeys(sender for sender, _ in pairs)
        }
        partners: dict[int, list[int]] = {}
        for sender, receiver in pairs:
            partners.setdefault(receiver, []).append(sender)
        for receiver, senders in partners.items():
            point = players[receiver].pointer(self.deal)
            for sender in senders:
                distinct, message_of_target = said[sender]
                yield (sender, receiver), point(distinct, message_of_target[self._described])

    def score(self, players: Sequence[Player], pairs: Sequence[Pair], track: Track = silent) -> Scores:
        games = len(self.deal.target)
        scores = Scores(dict.fromkeys(pairs, 0.0), dict.fromkeys(pairs, 0.0))
        for pair, choices in track(self.choices(players, pairs), len(pairs), "Scoring pairs"):
            informed, misled = wins(choices, self.deal.target).sum(-1).tolist()
            scores.accuracy[pair], scores.shuffled[pair] = informed / games, misled / games
        return scores
