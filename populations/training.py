"""The training step: pair, deal, play, learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.stacking import Trainee
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware, initialising
from refpop.common.seeds import derive_rng, derive_seed
from refpop.envs.pairing import Pair
from refpop.envs.rules import Dealer
from refpop.populations.generations import renew
from refpop.populations.play import Match, Referee, Round
from refpop.populations.schedule import Schedule

PRACTICE_WAVES, GAMES_PER_WAVE = 2, 32
# Pairs are played a chunk at a time, so memory does not grow with the population.
PAIRS_PER_CHUNK = {"cpu": 16}
PAIRS_PER_CHUNK_ELSEWHERE = 64


@dataclass(frozen=True)
class Regimen:
    """What the games are about, and how weights follow their gradients."""

    dealer: Dealer
    rows_of_image: Tensor  # [N, views]: the table rows that show each image
    training_rows: Tensor
    different_views: bool
    weight_decay: float
    max_gradient_norm: float


class Trainer:
    """Step t depends only on the seed, t, the weights and the optimiser's state."""

    def __init__(
        self,
        agents: Sequence[Agent],
        regimen: Regimen,
        referee: Referee,
        schedule: Schedule,
        hardware: Hardware,
        newborn: Callable[[Agent, int], Agent],
    ) -> None:
        """`newborn` gives an agent of the same kind, with the fresh weights for a birth at some step."""
        self.agents, self.regimen, self.referee, self.schedule = agents, regimen, referee, schedule
        self.hardware, self.newborn = hardware, newborn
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
        self.optimiser = torch.optim.AdamW(groups, weight_decay=regimen.weight_decay, fused=True)
        self._unchecked: list[tuple[int, Sequence[Trainee[Any]], Tensor]] = []

    def step(self, step: int, measure: bool = False) -> dict[Pair, dict[str, float]]:
        """Update every pair once. With `measure`, return each pair's readings."""
        seed = derive_seed(self.schedule.seed, "step", step)
        generator = self.hardware.generator(seed)
        # Users' parts may draw on the global generator, as dropout does.
        with initialising(derive_seed(seed, "parts")):
            self._give_birth(step, generator)
            readings = self._gather_gradients(step, generator, measure)
        for agent in self.agents:
            chance = agent.update_probability
            if chance < 1 and derive_rng(seed, "update", agent.place).random() >= chance:
                for role in agent.roles().values():
                    role.zero_grad()
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate_factor(step)
        # Whoever sat out has no gradient, so Adam leaves its weights and its moments alone.
        self.optimiser.step()
        self.optimiser.zero_grad()
        return readings

    def _give_birth(self, step: int, generator: torch.Generator) -> None:
        generations = self.schedule.generations
        for birth in generations.births.get(step, ()):
            agent = self.agents[birth.place]
            teacher = None if birth.teacher is None else self.agents[birth.teacher]
            newborn = partial(self.newborn, agent, step)
            renew(agent, newborn, teacher, self.regimen.training_rows, generations.imitation_steps, generator)
            for role in agent.roles().values():
                for weight in role.parameters():
                    self.optimiser.state.pop(weight, None)

    def _gather_gradients(
        self, step: int, generator: torch.Generator, measure: bool
    ) -> dict[Pair, dict[str, float]]:
        pairs = sorted(self.schedule.pairs(step))
        size = PAIRS_PER_CHUNK.get(self.hardware.device.type, PAIRS_PER_CHUNK_ELSEWHERE)
        readings: dict[Pair, dict[str, float]] = {}
        for start in range(0, len(pairs), size):
            chunk = pairs[start : start + size]
            played = self.play(chunk, generator, step / self.schedule.steps)
            played.loss.sum().backward()
            for stack in played.stacks:
                if len(norms := stack.hand_out_gradients(self.regimen.max_gradient_norm)):
                    self._unchecked.append((step, stack.members, norms))
            if measure:
                columns = {name: values.tolist() for name, values in played.readings().items()}
                readings |= {
                    pair: {name: columns[name][i] for name in columns} for i, pair in enumerate(chunk)
                }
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
            notes = (
                model.told(self.agents[receiver].place)
                if model.told_among
                else speaker.table.new_empty(0, model.note_width)
            )
        return Match(
            self.speakers[sender],
            speaker.table,
            self.receivers[receiver],
            self.agents[receiver].receiver_table,
            notes,
        )

    def _round(
        self, matches: Sequence[Match], games: int, generator: torch.Generator, progress: float
    ) -> Round:
        deal, rows = self.regimen.dealer.deal(len(matches), games, generator), self.regimen.rows_of_image
        draw = partial(torch.randint, size=deal.pool.shape, generator=generator, device=deal.pool.device)
        view = other_view = draw(0, rows.shape[1])
        if self.regimen.different_views:
            other_view = (view + draw(1, rows.shape[1])) % rows.shape[1]
        with self.hardware.autocast():
            shown = rows[deal.pool, view], rows[deal.pool, other_view]
            return self.referee.play(matches, deal, *shown, generator, progress)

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
