"""The training loop. It yields what happened, and knows nothing of files or screens."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from refpop.common.seeds import derive_rng
from refpop.envs.pairing import Pair
from refpop.populations.evaluation import Exam
from refpop.populations.training import Trainer

# Pairs grow with the square of the population, so a large one is validated on a fixed sample of them.
MAX_VALIDATION_PAIRS = 256


@dataclass(frozen=True)
class Stepped:
    """One finished step. `readings` and `validation` are empty unless they were due."""

    steps_done: int
    readings: dict[Pair, dict[str, float]]
    games_per_second: float
    validation: dict[Pair, float]


def train(trainer: Trainer, exam: Exam, start: int, log_every: int, validate_every: int) -> Iterator[Stepped]:
    steps, batch_size = trainer.schedule.steps, trainer.schedule.batch_size
    for step in range(start, steps):
        done = step + 1
        validating = done % validate_every == 0 or done == steps
        logging = validating or done % log_every == 0
        began = time.perf_counter()
        readings = trainer.step(step, measure=logging)
        games_per_second = len(readings) * batch_size / (time.perf_counter() - began)
        if logging:
            trainer.check_finite()
        validation = (
            exam.score(trainer.agents, _validation_pairs(trainer, step)).accuracy if validating else {}
        )
        yield Stepped(done, readings, games_per_second, validation)


def _validation_pairs(trainer: Trainer, step: int) -> list[Pair]:
    """Only pairs that train together, so that those who never meet play no part in choosing a checkpoint."""
    schedule = trainer.schedule
    pairs = schedule.among_present(schedule.partners, step)
    sample = derive_rng(schedule.seed, "validation pairs").permutation(len(pairs))[:MAX_VALIDATION_PAIRS]
    return [pairs[index] for index in sorted(sample)]
