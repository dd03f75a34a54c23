"""Who plays whom at each step."""

from collections.abc import Sequence
from typing import Protocol

from refpop.common.seeds import derive_rng

Pair = tuple[int, int]  # the sender's and the receiver's place in the population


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
    seats = max(len(senders), len(receivers))
    first_offset = 1 if len(both) == min(len(senders), len(receivers)) else 0
    cycle, turn = divmod(step, seats - first_offset)
    rng = derive_rng(seed, "round robin", cycle)
    offset = int(first_offset + rng.permutation(seats - first_offset)[turn])
    shared = rng.permutation(both).tolist()
    speaking, listening = (shared + sorted(set(ring) - set(both)) for ring in (senders, receivers))
    facing = ((sender, (seat + offset) % seats) for seat, sender in enumerate(speaking))
    return [
        (sender, listening[seat])
        for sender, seat in facing
        if seat < len(listening) and listening[seat] != sender
    ]
