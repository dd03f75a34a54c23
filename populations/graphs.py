"""Pairings on a graph: an edge lets each end speak to the other."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from refpop.common.errors import InputError
from refpop.common.options import Count, NamePairs, Share
from refpop.common.seeds import derive_rng, derive_seed
from refpop.envs.pairing import Pair, Pairing, round_robin

Neighbours = Annotated[Count, "On each side, in the order listed."]


class Graph:
    """Each step plays as many of the allowed pairs as can play at once, drawn at random.

    Each pair gets priority in turn, so that none is starved by the graph's shape.
    """

    def __init__(self, allowed: Iterable[Pair], agents: int) -> None:
        self.allowed = np.zeros((agents, agents), bool)
        for sender, receiver in allowed:
            self.allowed[sender, receiver] = sender != receiver

    def __call__(self, step: int, senders: Sequence[int], receivers: Sequence[int], seed: int) -> list[Pair]:
        from scipy.optimize import linear_sum_assignment  # slow to import

        allowed = self.allowed[np.ix_(senders, receivers)]
        if not (edges := np.flatnonzero(allowed)).size:
            return []
        # One more pair outweighs any luck of the draw.
        weights = allowed * (len(senders) + derive_rng(seed, "graph", step).random(allowed.shape))
        cycle, turn = divmod(step, len(edges))
        weights.flat[derive_rng(seed, "turns", cycle).permutation(edges)[turn]] += weights.sum()
        chosen = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
        return [(senders[row], receivers[column]) for row, column in chosen if allowed[row, column]]


def both_ways(edges: Iterable[Pair]) -> list[Pair]:
    return [pair for a, b in edges for pair in ((a, b), (b, a))]


class Roster(NamedTuple):
    """Who there is to pair."""

    names: Sequence[str]
    senders: Sequence[int]
    receivers: Sequence[int]
    held_out: frozenset[Pair] = frozenset()
    seed: int = 0

    def graph(self, allowed: Iterable[Pair]) -> Graph:
        return Graph(set(allowed) - self.held_out, len(self.names))

    def numbered(self, pairs: NamePairs) -> list[Pair]:
        number = {name: number for number, name in enumerate(self.names)}
        return [(number[first], number[second]) for first, second in pairs]


def in_turn(roster: Roster) -> Pairing:
    return round_robin


def at_random(roster: Roster) -> Pairing:
    return roster.graph(itertools.permutations(range(len(roster.names)), 2))


def fixed(
    roster: Roster,
    *,
    pairs: Annotated[
        NamePairs, "`[sender, receiver]` pairs. By default, agents pair off in the order listed."
    ] = (),
) -> Pairing:
    """Unless listed, the nth sender with the nth receiver or, if all have both roles, two neighbours."""
    senders, receivers = roster.senders, roster.receivers
    if pairs:
        return roster.graph(roster.numbered(pairs))
    if senders == receivers and len(senders) % 2 == 0:
        return roster.graph(both_ways(zip(senders[::2], senders[1::2], strict=True)))
    if len(senders) != len(receivers) or set(senders) & set(receivers):
        raise InputError("pairing: these agents do not pair off evenly; list them under pairing.pairs")
    return roster.graph(zip(senders, receivers, strict=True))


def ring(roster: Roster, *, neighbours: Neighbours = 1) -> Pairing:
    return small_world(roster, neighbours=neighbours, rewiring=0)


def small_world(
    roster: Roster,
    *,
    neighbours: Neighbours = 1,
    rewiring: Annotated[Share, "The chance that an edge of the ring is moved to a random agent."] = 0.2,
) -> Pairing:
    """Watts and Strogatz's graph, kept connected."""
    from networkx import connected_watts_strogatz_graph  # slow to import

    agents, seed = len(roster.names), derive_seed(roster.seed, "graph")
    return roster.graph(
        both_ways(
            connected_watts_strogatz_graph(agents, min(2 * neighbours, agents), rewiring, seed=seed).edges
        )
    )


def communities(
    roster: Roster,
    *,
    groups: Annotated[
        int, Field(ge=2), "Blocks of agents, in the order listed, within which all meet all."
    ] = 2,
    bridges: Annotated[int, Field(ge=0), "Edges between each block and the next."] = 1,
) -> Pairing:
    """Each block's last members meet the next block's first."""
    if (agents := len(roster.names)) < max(2, bridges) * groups:
        raise InputError(
            f"pairing: {groups} groups with {bridges} bridges need {max(2, bridges) * groups} agents, "
            f"and there are {agents}; use fewer"
        )
    blocks = [block.tolist() for block in np.array_split(np.arange(agents), groups)]
    within = [pair for block in blocks for pair in itertools.combinations(block, 2)]
    neighbours = itertools.pairwise([*blocks, blocks[0]] if groups > 2 else blocks)
    across = [(one[-1 - i], other[i]) for one, other in neighbours for i in range(bridges)]
    return roster.graph(both_ways(within + across))


def listed_edges(
    roster: Roster,
    *,
    edges: Annotated[
        NamePairs,
        Field(min_length=1),
        "Pairs of names. Each end speaks to the other, as far as their roles allow.",
    ],
) -> Pairing:
    return roster.graph(both_ways(roster.numbered(edges)))
