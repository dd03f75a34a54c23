"""Agents that join, leave or start again, and how a new sender learns from an old one."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Speaker
from refpop.agents.learners import log_probability
from refpop.agents.perception import Percept
from refpop.envs.channel import Channel

IMITATED_ROWS, IMITATION_BATCH = 4096, 128


@dataclass(frozen=True)
class Birth:
    agent: int
    teacher: int | None = None  # whose sender it first imitates; its own number means its former self


@dataclass(frozen=True)
class Generations:
    """`lives` gives the steps in which an agent plays, if not all. `births` come just before their step."""

    lives: Mapping[int, range] = field(default_factory=dict)
    births: Mapping[int, Sequence[Birth]] = field(default_factory=dict)
    imitation_steps: int = 0

    def present(self, agent: int, step: int) -> bool:
        return agent not in self.lives or step in self.lives[agent]

    def life(self, agent: int, step: int, steps: int) -> range:
        """The steps from the agent's last birth by `step` to its next, or to when it leaves."""
        whole, born = self.lives.get(agent, range(steps)), self._birthdays.get(agent, [])
        after = bisect(born, step)
        return range(
            born[after - 1] if after else whole.start, min(*born[after : after + 1], whole.stop, steps)
        )

    @cached_property
    def _birthdays(self) -> dict[int, list[int]]:
        born = defaultdict(list)
        for step in sorted(self.births):
            for birth in self.births[step]:
                born[birth.agent].append(step)
        return born

    def last_change(self, steps: int) -> int:
        """The step from which the population is the one that ends the run."""
        return max(
            (step for step in (*self.births, *(life.stop for life in self.lives.values())) if step < steps),
            default=0,
        )


def renew(agent: Agent, newborn: Agent, teacher: Agent | None, rows: Tensor, steps: int, rate: float) -> None:
    """Give `agent` a newborn's weights, then let it imitate what `teacher` said of training `rows` before."""
    rows = rows[torch.randperm(len(rows))[:IMITATED_ROWS]]
    messages = teacher.describe(rows) if teacher else None
    for name in agent.modules().keys() - {"perception"}:
        agent.modules()[name].load_state_dict(newborn.modules()[name].state_dict())
    if messages is None or agent.speaker is None or not (weights := list(agent.speaker.sender.parameters())):
        return
    optimiser = torch.optim.Adam(weights, rate, fused=True)
    for batch in torch.randint(len(rows), (steps, IMITATION_BATCH)):
        _surprise(agent.speaker.train(), agent.channel, agent.see(rows[batch]), messages[batch]).backward()
        optimiser.step()
        agent.speaker.zero_grad()


def _surprise(speaker: Speaker, channel: Channel, seen: Percept, messages: Tensor) -> Tensor:
    """The cross-entropy of each symbol of `messages`, given those before it."""
    wanted, carried = channel.transmit_one_hot(channel.as_vectors(messages))
    dictated = iter(wanted.unbind(-2))
    return -log_probability(speaker(seen, lambda _: next(dictated)), channel.heard(carried)).mean()
