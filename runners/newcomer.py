"""A new agent learns from a frozen population, and for comparison, with partners that know nothing either."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from refpop.agents.agent import Agent
from refpop.common.errors import InputError
from refpop.common.seeds import derive_seed
from refpop.common.spacing import evenly_spaced
from refpop.envs.pairing import round_robin
from refpop.populations.schedule import Schedule
from refpop.runners.config.assembly import make_agents, make_exam, make_trainer, newborn
from refpop.runners.config.checks import check_run
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.newcomer_schema import NewcomerKeys, check_on_features, newcomer_config
from refpop.runners.config.scheduling import make_schedule, steps_of
from refpop.runners.config.schema import Config
from refpop.runners.report.curve_figures import newcomer_curves
from refpop.runners.report.figures import for_print
from refpop.runners.saved import Run
from refpop.runners.store.folder import read_json
from refpop.runners.store.outputs import Outputs, as_json

POINTS, MOST_VALIDATED_WITH = 60, 8
THRESHOLD_SHARE, STANDARD_ERRORS = 0.8, 4
RESULTS = "newcomer.json"


def outputs_of(run: Run, keys: NewcomerKeys, out: Path | None) -> Outputs:
    files = "newcomer.pdf", "newcomer.png", RESULTS
    return run.outputs(out, keys.place_in(run.folder.path), files, keys.model_dump(exclude={"name"}))


def newcomer(run: Run, keys: NewcomerKeys, out: Path) -> dict[str, Any]:
    """Writes `newcomer.json` and the curves into `out`, and returns the former."""
    outputs = outputs_of(run, keys, out)
    other = "sender" if keys.role == "receiver" else "receiver"
    numbers = [number for number in run.survivors if other in run.config.population[number][1].roles]
    if not numbers:
        raise InputError(f"newcomer: the run ends with no {other} to learn from")
    config = newcomer_config(run.config, keys)
    encoders = Encoders(config, run.encoders.views, run.hardware, run.track)
    given = config.agents[0]
    if run.images.arrays:
        check_on_features(keys, config)
    threshold = _threshold(run, keys)
    encoders.trunks.update(
        {vision: trunk for vision, trunk in run.encoders.trunks.items() if vision in encoders.trunks}
    )
    check_run(encoders, make_schedule(config, keys.steps), out)
    (stranger,), residents = make_agents(encoders, run.game, [0]), run.trained(numbers)

    def learn(partners: Sequence[Agent], stage: str) -> tuple[dict[int, float], float]:
        # Its number is none of the residents', so a sender that is told who listens takes it for a stranger.
        return _learn(run, config, replace(newborn(config, run.game, stranger), number=-1), partners, stage)

    by_kind = {agent.encoder_kind: agent for agent in reversed(residents)}
    courses = {
        "with_population": [
            learn([replace(agent, update_probability=0) for agent in residents], "With the population")
        ],
        "from_scratch": [
            learn([replace(newborn(run.config, run.game, agent), update_probability=1)], "From scratch")
            for agent in by_kind.values()
        ],
    }
    results: dict[str, Any] = {
        "role": keys.role,
        "encoder": stranger.encoder_kind,
        "backbone": None if run.images.arrays else encoders.vision(given).backbone,
        "steps": keys.steps,
        "chance": run.results["chance"],
        "threshold": threshold,
    }
    for name, attempts in courses.items():
        curve = {step: fmean(points[step] for points, _ in attempts) for step in attempts[0][0]}
        results[name] = {
            "test_accuracy": fmean(accuracy for _, accuracy in attempts),
            "steps_to_threshold": next(
                (step for step, accuracy in curve.items() if accuracy >= threshold), None
            ),
            "curve": curve,
        }
    outputs.write({**for_print(newcomer_curves(results), "newcomer"), RESULTS: as_json(results)})
    return read_json(outputs.folder / RESULTS)


def _threshold(run: Run, keys: NewcomerKeys) -> float:
    """Never one that guessing would reach, as the default would be for a run that learned nothing."""
    chance = run.results["chance"]
    if keys.threshold is not None:
        if keys.threshold <= chance:
            raise InputError(
                f"newcomer: guessing reaches a threshold of {keys.threshold}; set one above {chance:.3f}"
            )
        return keys.threshold
    luck = STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / run.config.evaluation.validation_games)
    return float(chance + max(luck, THRESHOLD_SHARE * (run.results["validation"]["accuracy"] - chance)))


def _learn(
    run: Run, config: Config, stranger: Agent, partners: Sequence[Agent], stage: str
) -> tuple[dict[int, float], float]:
    """Validation accuracy by step, and the test accuracy at the end. It meets its partners in turn."""
    agents, others = [stranger, *partners], list(range(1, len(partners) + 1))
    senders, receivers = ([0], others) if stranger.speaker else (others, [0])
    pairs, steps = list(itertools.product(senders, receivers)), steps_of(config, 0)
    seed, train = derive_seed(config.seed, "newcomer"), config.train
    schedule = Schedule(
        steps, train.batch_size, round_robin, senders, receivers, seed, decay=train.learning_rate_decay
    )
    trainer, exam = (
        make_trainer(config, agents, run.game, schedule, run.hardware),
        make_exam(config, run.game, "val"),
    )
    few, every = evenly_spaced(pairs, MOST_VALIDATED_WITH), math.ceil(steps / POINTS)
    curve = {0: fmean(exam.accuracy(agents, few).values())}
    for event in run.track(trainer.run(exam, every, every, pairs=few), steps, stage):
        if event.validation:
            curve[event.steps_done] = fmean(event.validation.values())
    return curve, fmean(make_exam(config, run.game, "test").accuracy(agents, pairs).values())
