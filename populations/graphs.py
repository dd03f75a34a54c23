"""Pairings on a graph: an edge lets each end speak to the other."""

import itertools
from collections.abc import Iterable, Sequence

import networkx
import numpy as np
from scipy.optimize import linear_sum_assignment

from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng
from refpop.envs.pairing import Pair


class Graph:
    """Each step plays as many of the allowed pairs as can play at once, drawn at random.

    The pairs also take turns at being sure of a place, so that none is starved by the graph's shape.
    """

    def __init__(self, allowed: Iterable[Pair], agents: int) -> None:
        self.allowed = np.zeros((agents, agents), bool)
        for sender, receiver in allowed:
            self.allowed[sender, receiver] = sender != receiver

    def __call__(self, step: int, senders: Sequence[int], receivers: Sequence[int], seed: int) -> list[Pair]:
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


def everyone(agents: int) -> list[Pair]:
    return list(itertools.permutations(range(agents), 2))


def small_world(agents: int, neighbours: int, rewiring: float, seed: int) -> list[Pair]:
    """Watts and Strogatz's graph, kept connected. Without rewiring it is a ring."""
    degree = min(2 * neighbours, agents)
    return both_ways(networkx.connected_watts_strogatz_graph(agents, degree, rewiring, seed=seed).edges)


def communities(agents: int, groups: int, bridges: int) -> list[Pair]:
    """Blocks of neighbours in which all meet all. Each block's last members meet the next block's first."""
    if agents < max(2, bridges) * groups:
        raise InputError(
            f"pairing: {groups} groups with {bridges} bridges need {max(2, bridges) * groups} agents, "
            f"and there are {agents}; use fewer"
        )
    blocks = [block.tolist() for block in np.array_split(np.arange(agents), groups)]
    within = [pair for block in blocks for pair in itertools.combinations(block, 2)]
    neighbours = itertools.pairwise([*blocks, blocks[0]] if groups > 2 else blocks)
    return both_ways(within + [(one[-1 - i], other[i]) for one, other in neighbours for i in range(bridges)])
