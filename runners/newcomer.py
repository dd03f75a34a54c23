"""A new agent learns from a frozen population, and for comparison, with partners that know nothing either."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from refpop.agents.agent import Agent
from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng, derive_seed
from refpop.common.spacing import evenly_spaced
from refpop.envs.pairing import Pair
from refpop.populations.schedule import Schedule
from refpop.runners.config.arena import Arena
from refpop.runners.config.checks import check_arena
from refpop.runners.config.newcomer_schema import NewcomerKeys, newcomer_config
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
    places = [place for place in run.survivors if other in run.config.population[place][1].roles]
    if not places:
        raise InputError(f"newcomer: the run ends with no {other} to learn from")
    arena = Arena(newcomer_config(run.config, keys), run.arena.views, run.hardware, run.track)
    given = arena.config.agents[0]
    if run.images.arrays and (
        "vision" in keys.agent or ("encoder" in keys.agent and given.encoder.type != "precomputed")
    ):
        raise InputError(
            "newcomer: this run learned from precomputed features, so an encoder or vision can have no "
            "effect; leave it out"
        )
    threshold = _threshold(run, keys, arena)
    arena.trunks.update(
        {vision: trunk for vision, trunk in run.arena.trunks.items() if vision in arena.trunks}
    )
    check_arena(arena, out)
    (stranger,), residents = arena.agents([0]), run.trained(run.arena, places)

    def learn(partners: Sequence[Agent], stage: str) -> tuple[dict[int, float], float]:
        # Its place is none of the residents', so a sender that is told who listens takes it for a stranger.
        return _learn(arena, replace(arena.newborn(stranger), place=-1), partners, stage)

    by_kind = {agent.encoder_kind: agent for agent in reversed(residents)}
    courses = {
        "with_population": [
            learn([replace(agent, update_probability=0) for agent in residents], "With the population")
        ],
        "from_scratch": [
            learn([replace(run.arena.newborn(agent), update_probability=1)], "From scratch")
            for agent in by_kind.values()
        ],
    }
    results: dict[str, Any] = {
        "role": keys.role,
        "encoder": stranger.encoder_kind,
        "backbone": None if run.images.arrays else arena.vision(given).backbone,
        "steps": keys.steps,
        "chance": arena.dealer("val").chance,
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


def _threshold(run: Run, keys: NewcomerKeys, arena: Arena) -> float:
    """Never one that guessing would reach, as the default would be for a run that learned nothing."""
    chance = arena.dealer("val").chance
    if keys.threshold is not None:
        if keys.threshold <= chance:
            raise InputError(
                f"newcomer: guessing reaches a threshold of {keys.threshold}; set one above {chance:.3f}"
            )
        return keys.threshold
    luck = STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / arena.config.evaluation.validation_games)
    return float(chance + max(luck, THRESHOLD_SHARE * (run.results["validation"]["accuracy"] - chance)))


def _learn(
    arena: Arena, stranger: Agent, partners: Sequence[Agent], stage: str
) -> tuple[dict[int, float], float]:
    """Validation accuracy by step, and the test accuracy at the end. It meets its partners in turn."""
    config, agents = arena.config, [stranger, *partners]
    pairs = [(0, seat) if stranger.speaker else (seat, 0) for seat in range(1, len(agents))]
    seed = derive_seed(config.seed, "newcomer")

    def in_turn(step: int, senders: Sequence[int], receivers: Sequence[int], seed: int) -> list[Pair]:
        cycle, turn = divmod(step, len(pairs))
        return [pairs[derive_rng(seed, "turns", cycle).permutation(len(pairs))[turn]]]

    steps, senders, receivers = (
        arena.schedule.steps,
        *(sorted(set(side)) for side in zip(*pairs, strict=True)),
    )
    schedule = Schedule(
        steps,
        config.train.batch_size,
        in_turn,
        senders,
        receivers,
        seed,
        decay=config.train.learning_rate_decay,
    )
    trainer, validation = arena.trainer(agents, schedule), arena.exam("val")
    few = evenly_spaced(pairs, MOST_VALIDATED_WITH)
    curve = {}
    for done in arena.track(range(steps + 1), steps + 1, stage):
        if done:
            trainer.step(done - 1)
        if done % math.ceil(steps / POINTS) == 0 or done == steps:
            trainer.check_finite()
            curve[done] = fmean(validation.score(agents, few).accuracy.values())
    return curve, fmean(arena.exam("test").score(agents, pairs).accuracy.values())
