"""Who plays at each step, and how fast they learn then. It needs no agents, so it can be checked first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from refpop.common.decay import decayed
from refpop.common.errors import InputError
from refpop.envs.pairing import Pair, Pairing, round_robin
from refpop.populations.generations import Generations

# At each end of a longer run, this many steps stand for all.
STEPS_LOOKED_AT = 2500


@dataclass(frozen=True)
class Schedule:
    """Agents go by their numbers. A trainer fills in `senders` and `receivers` if they are left out."""

    steps: int = 800
    batch_size: int = 128
    pairing: Pairing = round_robin
    senders: Sequence[int] = ()
    receivers: Sequence[int] = ()
    seed: int = 0
    held_out: frozenset[Pair] = frozenset()
    generations: Generations = field(default_factory=Generations)
    decay: bool = True

    @cached_property
    def settled(self) -> int:
        return self.generations.last_change(self.steps)

    def rate_factor(self, step: int) -> float:
        """Learning rates decay within the last generation's time."""
        return decayed(step - self.settled, self.steps - self.settled) if self.decay else 1

    def progress(self, agent: int, step: int) -> float:
        """From 0 to 1 over the agent's own life, so that one born late explores as much as the first did."""
        life = self.generations.life(agent, step, self.steps)
        return (step - life.start) / max(1, len(life))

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
        return [pair for pair in pairs if all(self.generations.present(agent, step) for agent in pair)]

    @cached_property
    def partners(self) -> list[Pair]:
        """The pairs that train together at some time."""
        steps = range(self.steps)
        looked_at = sorted({*steps[:STEPS_LOOKED_AT], *steps[-STEPS_LOOKED_AT:]})
        return sorted({pair for step in looked_at for pair in self.pairs(step)})

    def met_before(self, stop: int) -> set[Pair]:
        """The pairs that have played by then, since each was last born."""
        born = {
            agent: self.generations.life(agent, stop - 1, self.steps).start
            for agent in {*self.senders, *self.receivers}
        }
        return {(s, r) for (s, r), step in self._last_meetings(stop).items() if step >= max(born[s], born[r])}

    def unconnected(self, pairs: Iterable[Pair], stop: int) -> list[Pair]:
        """Those whose sender and receiver no chain of games or imitation joins, so they can share no code."""
        if not (pairs := list(pairs)):
            return []
        from scipy.cluster.hierarchy import DisjointSet  # slow to import

        # An agent's two roles share no weights, so they are apart here too.
        roles = DisjointSet(
            [*(("sender", s) for s in self.senders), *(("receiver", r) for r in self.receivers)]
        )
        for sender, receiver in self._last_meetings(stop):
            roles.merge(("sender", sender), ("receiver", receiver))
        for birth in (
            birth for step, births in self.generations.births.items() if step < stop for birth in births
        ):
            if birth.teacher is not None:
                roles.merge(("sender", birth.agent), ("sender", birth.teacher))
        return [(s, r) for s, r in pairs if not roles.connected(("sender", s), ("receiver", r))]

    def _last_meetings(self, stop: int) -> dict[Pair, int]:
        """The step at which each pair last played. Training asks again and again, so it goes on counting."""
        start, last = self._counted.pop() if self._counted and self._counted[0][0] <= stop else (0, {})
        last |= {pair: step for step in range(start, stop) for pair in self.pairs(step)}
        self._counted[:] = [(stop, last)]
        return last

    @cached_property
    def _counted(self) -> list[tuple[int, dict[Pair, int]]]:
        return []

    def _present(self, agents: Sequence[int], step: int) -> list[int]:
        return [agent for agent in agents if self.generations.present(agent, step)]
