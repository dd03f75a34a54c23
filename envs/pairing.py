"""Who plays whom at each step, in the trainer and in the envs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from refpop.common.seeds import derive_rng

Pair = tuple[int, int]  # the sender's and the receiver's index in the population
# An env's `schedule`: (round, senders, receivers, rng) -> pairs, with each role numbered from 0
RoundPairing = Callable[[int, int, int, np.random.Generator], Sequence[Pair]]


class Pairing(Protocol):
    """Holds no state, so a resumed run meets the same partners."""

    def __call__(
        self, step: int, senders: Sequence[int], receivers: Sequence[int], seed: int
    ) -> list[Pair]: ...


def round_robin(step: int, senders: Sequence[int], receivers: Sequence[int], seed: int) -> list[Pair]:
    """In each cycle of steps every sender meets every other agent's receiver once.

    Senders and receivers sit on two rings, and each step turns one ring to a new offset, so no role plays
    twice in a step. Agents with both roles face themselves at offset 0, and sit that one out.
    """
    both = sorted(set(senders) & set(receivers))
    size = max(len(senders), len(receivers))
    first_offset = 1 if len(both) == min(len(senders), len(receivers)) else 0
    cycle, turn = divmod(step, size - first_offset)
    rng = derive_rng(seed, "round robin", cycle)
    offset = int(first_offset + rng.permutation(size - first_offset)[turn])
    shared = rng.permutation(both).tolist()
    speaking, listening = (shared + sorted(set(ring) - set(both)) for ring in (senders, receivers))
    facing = ((sender, (position + offset) % size) for position, sender in enumerate(speaking))
    return [
        (sender, listening[position])
        for sender, position in facing
        if position < len(listening) and listening[position] != sender
    ]


def _round_robin_round(number: int, senders: int, receivers: int, rng: np.random.Generator) -> Sequence[Pair]:
    return _first_cycle(number % max(senders, receivers), senders, receivers)


@lru_cache(256)
def _first_cycle(step: int, senders: int, receivers: int) -> Sequence[Pair]:
    """An env repeats one cycle, since shuffling a new one would cost more than its games."""
    pairs = round_robin(step, range(senders), range(senders, senders + receivers), seed=0)
    return tuple((sender, receiver - senders) for sender, receiver in pairs)


def _random_round(number: int, senders: int, receivers: int, rng: np.random.Generator) -> Sequence[Pair]:
    return list(zip(rng.permutation(senders).tolist(), rng.permutation(receivers).tolist(), strict=False))


ROUND_PAIRINGS: dict[str, RoundPairing] = {"round_robin": _round_robin_round, "random": _random_round}
