"""The trainer: pair, play, learn and validate. It knows nothing of configs, files or screens."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn

from refpop.agents.agent import Agent
from refpop.common.errors import InputError
from refpop.common.hardware import CPU, Hardware, initialising
from refpop.common.seeds import derive_rng, derive_seed
from refpop.envs.pairing import Pair
from refpop.populations.evaluation import Exam, all_pairs
from refpop.populations.games.base import Game
from refpop.populations.generations import renew
from refpop.populations.optimiser import AdamW, Rates
from refpop.populations.replay import ReplayedRounds
from refpop.populations.rounds import Rounds, Training
from refpop.populations.schedule import Schedule

# Pairs grow with the square of the population, so a large one is validated on a fixed sample of them.
MAX_VALIDATION_PAIRS = 256


@dataclass(frozen=True)
class Stepped:
    """One finished step. `readings` and `validation` are empty unless they were due."""

    steps_done: int
    readings: dict[Pair, dict[str, float]]
    games_per_second: float
    validation: dict[Pair, float]
    best: bool = False  # whether no validation so far has been better


@dataclass
class Progress:
    """All that the loop needs to go on after a stop, besides the weights and the optimiser's state."""

    step: int = 0
    best_accuracy: float = -1.0
    stale: int = 0  # validations since the last gain


class Trainer:
    """Step t depends only on the seed, t, the weights and the optimiser's state."""

    def __init__(
        self,
        agents: Sequence[Agent],
        game: Game,
        schedule: Schedule | None = None,
        training: Training | None = None,
        hardware: Hardware = CPU,
        newborn: Callable[[int, int], Agent] | None = None,
    ) -> None:
        """For generations, `newborn(number, step)` gives that agent with the fresh weights for a birth."""
        if not (pairs := all_pairs(agents)):
            raise InputError("agents: a game needs a sender and another agent's receiver")
        if len({agent.channel for agent in agents}) > 1:
            raise InputError("agents: all must have the same channel")
        if len({agent.name for agent in agents if agent.speaker}) < sum(
            bool(agent.speaker) for agent in agents
        ):
            raise InputError("agents: give each its own name, which also decides how it starts")
        senders, receivers = (sorted(set(side)) for side in zip(*pairs, strict=True))
        schedule = schedule or Schedule()
        self.schedule = (
            schedule if schedule.senders else replace(schedule, senders=senders, receivers=receivers)
        )
        self.game, self.training, self.newborn = game.to(hardware.device), training or Training(), newborn
        self.agents = [game.equip(agent.to(hardware.device), schedule.seed) for agent in agents]
        replayed = self.training.cuda_graphs and hardware.device.type == "cuda"
        self.rounds = (ReplayedRounds if replayed else Rounds)(
            self.agents, game, self.schedule, self.training, hardware
        )
        self.progress, self._stopping = Progress(), False
        self._seeing = dict.fromkeys(
            agent.perception for agent in agents if list(agent.perception.parameters())
        )
        # A perception may be pretrained, so it does not decay.
        decays = {
            "speaker": self.training.weight_decay,
            "receiver": self.training.weight_decay,
            "perception": 0,
        }
        self.optimiser = AdamW(
            {
                weight: Rates(agent.learning_rate or self.training.learning_rate, decay)
                for name, decay in decays.items()
                for agent in self.agents
                if name in agent.modules()
                for weight in agent.modules()[name].parameters()
                if weight.requires_grad
            }
        )
        self._unchecked: list[tuple[int, Sequence[nn.Module], Tensor]] = []

    def fit(self, validate_every: int = 100, patience: int | None = None) -> list[Stepped]:
        """Train to the end, and keep the last weights. Returns the steps that were validated."""
        return [
            event for event in self.run(None, validate_every, validate_every, patience) if event.validation
        ]

    def evaluate(self, split: str = "test", games: int = 5000) -> dict[tuple[str, str], float]:
        """Accuracy on fixed games, by the names of the sender and the receiver."""
        scores = self._exam(split, games).accuracy(self.agents, all_pairs(self.agents))
        return {(self.agents[s].name, self.agents[r].name): accuracy for (s, r), accuracy in scores.items()}

    def run(
        self,
        exam: Exam | None = None,
        log_every: int = 10,
        validate_every: int = 100,
        patience: int | None = None,
        pairs: Sequence[Pair] = (),
    ) -> Iterator[Stepped]:
        """Yields after each step, until the last, `stop`, or `patience` validations in a row with no gain.

        Validation is on `exam`, of `pairs` or else of those that have played together.
        """
        schedule, progress, exam = self.schedule, self.progress, exam or self._exam("val", 2000)
        while progress.step < schedule.steps and not (patience and progress.stale >= patience):
            done = progress.step + 1
            validating = done % validate_every == 0 or done == schedule.steps
            began = time.perf_counter()
            readings = self.step(progress.step, measure=validating or done % log_every == 0)
            event = Stepped(
                done, readings, len(readings) * schedule.batch_size / (time.perf_counter() - began), {}
            )
            if readings:
                self.check_finite()
            progress.step = done
            yield self._validated(event, exam, pairs) if validating else event
            if self._stopping:
                if not validating or progress.best_accuracy < 0:
                    yield self._validated(replace(event, readings={}), exam, pairs, final=True)
                self._stopping = False
                return

    def stop(self) -> None:
        """End `run` after the present step, which is then validated."""
        self._stopping = True

    def step(self, step: int, measure: bool = False) -> dict[Pair, dict[str, float]]:
        """Update every pair once. With `measure`, return each pair's readings."""
        self._give_birth(step)
        readings: dict[Pair, dict[str, float]] = {}
        for gradients in self.rounds.learn(self.schedule.pairs(step), step, measure):
            readings |= gradients.readings
            self._unchecked += [(step, *each) for each in gradients.norms]
        for perception in self._seeing:
            nn.utils.clip_grad_norm_(perception.parameters(), self.training.max_gradient_norm or torch.inf)
        for number, agent in enumerate(self.agents):
            chance = agent.update_probability
            if chance < 1 and derive_rng(self.schedule.seed, "update", step, number).random() >= chance:
                for module in agent.modules().values():
                    module.zero_grad()
        weights, shares = self.optimiser.weights, self.rounds.threads
        update = partial(self.optimiser.step, rate_factor=self.schedule.rate_factor(step))
        self.rounds.spread(update, [weights[share::shares] for share in range(shares)])
        return readings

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
            f"the sender of '{agent.name}'" for agent in self.agents if (first, agent.speaker) in diverged
        ]
        names += [
            f"the receiver of '{agent.name}'" for agent in self.agents if (first, agent.receiver) in diverged
        ]
        raise InputError(
            f"step {first + 1}: the loss of {' and '.join(names)} is not finite; lower learning_rate"
        )

    def _exam(self, split: str, games: int) -> Exam:
        return Exam(self.game, split, games, self.schedule.seed, self.training.practice_games)

    def _validated(self, event: Stepped, exam: Exam, pairs: Sequence[Pair], final: bool = False) -> Stepped:
        """Only pairs that have played, so that those who never met have no part in choosing a checkpoint."""
        schedule, progress = self.schedule, self.progress
        met = schedule.among_present(sorted(schedule.met_before(progress.step)), progress.step - 1)
        sample = derive_rng(schedule.seed, "validation pairs").permutation(len(met))[:MAX_VALIDATION_PAIRS]
        validation, best = (
            exam.accuracy(self.agents, pairs or [met[index] for index in sorted(sample)]),
            False,
        )
        # The results are about the last generation, even if an earlier one did better.
        if validation and (final or progress.step > schedule.settled):
            accuracy = fmean(validation.values())
            best = accuracy >= progress.best_accuracy
            progress.stale = 0 if accuracy > progress.best_accuracy else progress.stale + 1
            progress.best_accuracy = max(accuracy, progress.best_accuracy)
        return replace(event, validation=validation, best=best)

    def _give_birth(self, step: int) -> None:
        generations = self.schedule.generations
        for birth in generations.births.get(step, ()):
            if self.newborn is None:
                raise InputError("newborn: a schedule with births needs this function")
            agent, seed = (
                self.agents[birth.agent],
                derive_seed(self.schedule.seed, "birth", step, birth.agent),
            )
            teacher = None if birth.teacher is None else self.agents[birth.teacher]
            rate = agent.learning_rate or self.training.learning_rate
            with initialising(seed):
                renew(
                    agent,
                    self.newborn(birth.agent, step),
                    teacher,
                    self.game.items.training_rows,
                    generations.imitation_steps,
                    rate,
                )
            for role in filter(None, (agent.speaker, agent.receiver)):
                for weight in role.parameters():
                    self.optimiser.state.pop(weight, None)
