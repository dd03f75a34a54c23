"""The training step: pair, deal, play, learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.hardware import Hardware
from refpop.agents.stacking import Trainee
from refpop.datasets.errors import InputError
from refpop.datasets.seeds import derive_seed
from refpop.envs.rules import Dealer
from refpop.populations.pairing import Pair, Pairing
from refpop.populations.play import Match, Referee, Round

MAX_GRADIENT_NORM = 1.0
# Pairs are played a chunk at a time, so memory does not grow with the population.
PAIRS_PER_CHUNK = {"cpu": 16}
PAIRS_PER_CHUNK_ELSEWHERE = 64


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    pairing: Pairing
    weight_decay: float

    def rate_factor(self, step: int) -> float:
        """Learning rates hold for half of training, then fall linearly to zero."""
        return min(1, 2 * (1 - step / self.steps))


class Trainer:
    """Step t depends only on the seed, t, the weights and the optimiser's state."""

    def __init__(
        self,
        agents: Sequence[Agent],
        dealer: Dealer,
        rows_of_image: Tensor,
        referee: Referee,
        schedule: Schedule,
        hardware: Hardware,
        seed: int,
    ) -> None:
        """`rows_of_image` [N, views] lists the table rows that show each image."""
        self.agents, self.dealer, self.referee, self.schedule = agents, dealer, referee, schedule
        self.hardware, self.seed = hardware, seed
        self.rows_of_image = rows_of_image.to(hardware.device)
        self.speakers = {
            place: Trainee(speaker, [speaker.sender, speaker.learner])
            for place, agent in enumerate(agents)
            if (speaker := agent.speaker) is not None
        }
        self.receivers = {
            place: Trainee(agent.receiver, [agent.receiver])
            for place, agent in enumerate(agents)
            if agent.receiver is not None
        }
        by_rate: dict[float, list[Tensor]] = {}
        trainees: list[tuple[int, Trainee[Any]]] = [*self.speakers.items(), *self.receivers.items()]
        for place, trainee in trainees:
            by_rate.setdefault(agents[place].learning_rate, []).extend(trainee.weights)
        groups = [{"params": weights, "lr": rate, "peak": rate} for rate, weights in by_rate.items()]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
        self._unchecked: list[tuple[int, Sequence[Trainee[Any]], Tensor]] = []

    def pairs(self, step: int) -> list[Pair]:
        return self.schedule.pairing(step, list(self.speakers), list(self.receivers), self.seed)

    def step(self, step: int, measure: bool = False) -> dict[Pair, dict[str, float]]:
        """Update every pair once. With `measure`, return each pair's readings."""
        generator = self.hardware.generator(derive_seed(self.seed, "step", step))
        pairs = sorted(self.pairs(step))
        size = PAIRS_PER_CHUNK.get(self.hardware.device.type, PAIRS_PER_CHUNK_ELSEWHERE)
        readings: dict[Pair, dict[str, float]] = {}
        for start in range(0, len(pairs), size):
            chunk = pairs[start : start + size]
            played = self.play(chunk, generator, step / self.schedule.steps)
            played.loss.sum().backward()
            for stack in played.stacks:
                self._unchecked.append((step, stack.members, stack.hand_out_gradients(MAX_GRADIENT_NORM)))
            if measure:
                columns = {name: values.tolist() for name, values in played.readings().items()}
                readings |= {
                    pair: {name: columns[name][i] for name in columns} for i, pair in enumerate(chunk)
                }
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate_factor(step)
        # Whoever sat out has no gradient, so Adam leaves its weights and its moments alone.
        self.optimiser.step()
        self.optimiser.zero_grad()
        return readings

    def play(self, pairs: Sequence[Pair], generator: torch.Generator, progress: float) -> Round:
        deal = self.dealer.deal(len(pairs), self.schedule.batch_size, generator)
        view = torch.randint(
            self.rows_of_image.shape[1], deal.pool.shape, generator=generator, device=self.hardware.device
        )
        matches = [
            Match(self.speakers[s], self.agents[s].table, self.receivers[r], self.agents[r].table)
            for s, r in pairs
        ]
        with self.hardware.autocast():
            return self.referee.play(matches, deal, self.rows_of_image[deal.pool, view], generator, progress)

    def check_finite(self) -> None:
        """Raise if a step since the last check diverged. Checking in `step` would stall a GPU."""
        unchecked, self._unchecked = self._unchecked, []
        if not unchecked or torch.cat([norms for _, _, norms in unchecked]).isfinite().all():
            return
        diverged = [
            (step, member)
            for step, members, norms in unchecked
            for member, norm in zip(members, norms, strict=True)
            if not norm.isfinite()
        ]
        first = diverged[0][0]
        names = [
            f"the {role} of '{self.agents[place].name}'"
            for role, trainees in (("sender", self.speakers), ("receiver", self.receivers))
            for place, trainee in trainees.items()
            if (first, trainee) in diverged
        ]
        raise InputError(
            f"step {first + 1}: the loss of {' and '.join(names)} is not finite; lower learning_rate"
        )
