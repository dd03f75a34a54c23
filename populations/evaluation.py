"""Score pairs on fixed games, with greedy, discrete messages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from refpop.agents.agent import Agent
from refpop.datasets.progress import Track, silent
from refpop.datasets.seeds import derive_seed
from refpop.envs.rules import Deal, Dealer, wins
from refpop.populations.pairing import Pair

ROWS_PER_PASS = 1024
KEYS_PER_PASS = 8192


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
        dealt = dealer.deal(games, 1, generator)
        pool, slots = dealt.candidates[:, 0].unique(return_inverse=True)
        self.deal = Deal(pool.to(device), slots.to(device), dealt.target[:, 0].to(device))
        # A sender describes each distinct target once.
        self._targets, self._target_of_game = self.deal.target_image.unique(return_inverse=True)
        self._shuffle = torch.randperm(games, generator=generator).to(device)

    def messages(self, sender: Agent) -> Tensor:
        """[games, L]."""
        distinct, of_game = self._distinct_messages(sender)
        return distinct[of_game]

    def choices(
        self, agents: Sequence[Agent], pairs: Sequence[Pair]
    ) -> Iterator[tuple[Pair, Tensor, Tensor]]:
        """Where each pair's receiver points in each game: given its message, and given another game's."""
        said = {sender: self._distinct_messages(agents[sender]) for sender in {sender for sender, _ in pairs}}
        partners: dict[int, list[int]] = {}
        for sender, place in pairs:
            partners.setdefault(place, []).append(sender)
        for place, senders in partners.items():
            receiver = agents[place]
            keys = torch.cat(
                [receiver.see(receiver.table[rows]) for rows in self.deal.pool.split(ROWS_PER_PASS)]
            )
            for sender in senders:
                distinct, of_game = said[sender]
                queries = torch.cat([receiver.read(part) for part in distinct.split(ROWS_PER_PASS)])
                informed, misled = (
                    _point(queries[i], keys, self.deal.slots) for i in (of_game, of_game[self._shuffle])
                )
                yield (sender, place), informed, misled

    def score(self, agents: Sequence[Agent], pairs: Sequence[Pair], track: Track = silent) -> Scores:
        games, target = len(self.deal.target), self.deal.target
        scores = Scores(dict.fromkeys(pairs, 0.0), dict.fromkeys(pairs, 0.0))
        for pair, informed, misled in track(self.choices(agents, pairs), len(pairs), "Scoring pairs"):
            scores.accuracy[pair] = int(wins(informed, target).sum()) / games
            scores.shuffled[pair] = int(wins(misled, target).sum()) / games
        return scores

    def _distinct_messages(self, sender: Agent) -> tuple[Tensor, Tensor]:
        """A sender's distinct messages, and which of them it sends in each game."""
        messages = torch.cat(
            [sender.describe(sender.table[rows]) for rows in self._targets.split(ROWS_PER_PASS)]
        )
        distinct, of_target = messages.unique(dim=0, return_inverse=True)
        return distinct, of_target[self._target_of_game]


def _point(queries: Tensor, keys: Tensor, slots: Tensor) -> Tensor:
    """The best candidate of each game, a few games at a time so that memory stays small."""
    games = max(1, KEYS_PER_PASS // slots.shape[1])
    parts = zip(queries.split(games), slots.split(games), strict=True)
    return torch.cat([(embedding(shown, keys) * query[:, None]).sum(-1).argmax(-1) for query, shown in parts])
