"""Who plays at each step, and how fast they learn then. It needs no agents, so it can be checked first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from refpop.common.errors import InputError
from refpop.envs.pairing import Pair, Pairing
from refpop.populations.generations import Generations

# At each end of a longer run, this many steps stand for all.
STEPS_LOOKED_AT = 2500


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    pairing: Pairing
    senders: Sequence[int]
    receivers: Sequence[int]
    seed: int
    held_out: frozenset[Pair] = frozenset()
    generations: Generations = field(default_factory=Generations)
    decay: bool = True

    @cached_property
    def settled(self) -> int:
        return self.generations.last_change(self.steps)

    def rate_factor(self, step: int) -> float:
        """Learning rates fall linearly to zero over the second half of the last generation's time."""
        return min(1, 2 * (self.steps - step) / (self.steps - self.settled)) if self.decay else 1

    def pairs(self, step: int) -> list[Pair]:
        senders, receivers = self._present(self.senders, step), self._present(self.receivers, step)
        if not senders or not receivers or len({*senders, *receivers}) < 2:
            return []
        pairs = [(int(s), int(r)) for s, r in self.pairing(step, senders, receivers, self.seed)]
        speaking, listening = {s for s, _ in pairs} & set(senders), {r for _, r in pairs} & set(receivers)
        if not len(pairs) == len(speaking) == len(listening) or any(s == r for s, r in pairs):
            raise InputError(
                f"pairing: step {step} gave {pairs}; pair one of the senders {senders} with another agent "
                f"among the receivers {receivers}, and use each role at most once a step"
            )
        return [pair for pair in pairs if pair not in self.held_out]

    def among_present(self, pairs: Iterable[Pair], step: int) -> list[Pair]:
        return [pair for pair in pairs if all(self.generations.present(place, step) for place in pair)]

    @cached_property
    def partners(self) -> list[Pair]:
        """The pairs that train together at some time."""
        steps = range(self.steps)
        looked_at = {*steps[:STEPS_LOOKED_AT], *steps[-STEPS_LOOKED_AT:]}
        return sorted({pair for step in looked_at for pair in self.pairs(step)})

    def met_before(self, stop: int) -> set[Pair]:
        """The pairs that have played by then, since each was last born."""
        born = self.generations.last_births(stop)
        return {
            (sender, receiver)
            for step in range(stop)
            for sender, receiver in self.pairs(step)
            if step >= max(born.get(sender, 0), born.get(receiver, 0))
        }

    def _present(self, places: Sequence[int], step: int) -> list[int]:
        return [place for place in places if self.generations.present(place, step)]
