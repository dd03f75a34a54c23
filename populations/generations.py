"""Agents that join, leave or start again, and how a new sender learns from an old one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Speaker
from refpop.envs.channel import Channel

IMITATED_ROWS, IMITATION_BATCH = 4096, 128


@dataclass(frozen=True)
class Birth:
    place: int
    teacher: int | None = None  # whose sender it first imitates; its own place means its former self


@dataclass(frozen=True)
class Generations:
    """`lives` gives the steps in which an agent plays, if not all. `births` come just before their step."""

    lives: Mapping[int, range] = field(default_factory=dict)
    births: Mapping[int, Sequence[Birth]] = field(default_factory=dict)
    imitation_steps: int = 0

    def present(self, place: int, step: int) -> bool:
        return place not in self.lives or step in self.lives[place]

    def last_births(self, before: int) -> dict[int, int]:
        """For each agent that was born during the run, the step at which it last was."""
        return {
            birth.place: step for step in sorted(self.births) if step < before for birth in self.births[step]
        }

    def last_change(self, steps: int) -> int:
        """The step from which the population is the one that ends the run."""
        return max(
            (step for step in (*self.births, *(life.stop for life in self.lives.values())) if step < steps),
            default=0,
        )


def renew(
    agent: Agent,
    newborn: Callable[[], Agent],
    teacher: Agent | None,
    rows: Tensor,
    steps: int,
    generator: torch.Generator,
) -> None:
    """Give `agent` a newborn's weights, then let it imitate what `teacher` said of training `rows` before."""
    rows = rows[torch.randperm(len(rows), generator=generator, device=rows.device)[:IMITATED_ROWS]]
    messages = teacher.describe_images(rows) if teacher else None
    for name, role in newborn().roles().items():
        agent.roles()[name].load_state_dict(role.state_dict())
    if messages is None or agent.speaker is None:
        return
    if not (weights := list(agent.speaker.sender.train().parameters())):
        return
    optimiser = torch.optim.Adam(weights, agent.learning_rate, fused=True)
    for _ in range(steps):
        batch = torch.randint(len(rows), (IMITATION_BATCH,), generator=generator, device=rows.device)
        _surprise(agent.speaker, agent.channel, agent.table[rows[batch]], messages[batch]).backward()
        optimiser.step()
        agent.speaker.zero_grad()


def _surprise(speaker: Speaker, channel: Channel, features: Tensor, messages: Tensor) -> Tensor:
    """The cross-entropy of each symbol of `messages`, given those before it."""
    if model := speaker.listener_model:
        features = model(features, model.stranger(len(features)))
    wanted, carried = channel.transmit_one_hot(channel.as_vectors(messages))
    dictated = iter(wanted.unbind(-2))
    logits: Tensor = speaker.sender(features, lambda _: next(dictated)).logits
    return -((logits.log_softmax(-1) * wanted).sum(-1) * channel.heard(carried)).sum(-1).mean()
