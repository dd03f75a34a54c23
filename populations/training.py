"""The training step: pair, deal, play, learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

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
PRACTICE_WAVES, GAMES_PER_WAVE = 2, 32
# Pairs are played a chunk at a time, so memory does not grow with the population.
PAIRS_PER_CHUNK = {"cpu": 16}
PAIRS_PER_CHUNK_ELSEWHERE = 64


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    pairing: Pairing
    weight_decay: float
    held_out: frozenset[Pair] = frozenset()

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
            place: Trainee(speaker, list(speaker.children()))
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
        pairs = self.schedule.pairing(step, list(self.speakers), list(self.receivers), self.seed)
        return [pair for pair in pairs if pair not in self.schedule.held_out]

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
        matches = [self._match(*pair) for pair in pairs]
        # Senders that model their listener first play it without learning, to have games to go by: one wave
        # as strangers, and one as they would speak after that.
        models = [match.speaker.module.listener_model for match in matches]
        curious = [place for place, model in enumerate(models) if model and not model.told_among]
        for _ in range(PRACTICE_WAVES if curious else 0):
            with torch.no_grad():
                played = self._round(
                    [matches[place] for place in curious], GAMES_PER_WAVE, generator, progress
                )
            for row, place in enumerate(curious):
                match = matches[place]
                notes = torch.cat([cast(Tensor, match.notes), played.notes(row, match.speaker_table)])
                matches[place] = replace(match, notes=notes)
        return self._round(matches, self.schedule.batch_size, generator, progress)

    def _match(self, sender: int, receiver: int) -> Match:
        speaker, notes = self.agents[sender], None
        if model := speaker.listener_model:
            notes = model.told(receiver) if model.told_among else speaker.table.new_empty(0, model.note_width)
        return Match(
            self.speakers[sender], speaker.table, self.receivers[receiver], self.agents[receiver].table, notes
        )

    def _round(
        self, matches: Sequence[Match], games: int, generator: torch.Generator, progress: float
    ) -> Round:
        deal = self.dealer.deal(len(matches), games, generator)
        view = torch.randint(
            self.rows_of_image.shape[1], deal.pool.shape, generator=generator, device=deal.pool.device
        )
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
