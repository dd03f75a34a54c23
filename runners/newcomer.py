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
from refpop.runners.report.figures import save_for_print
from refpop.runners.saved import Run
from refpop.runners.store.folder import read_json, write_json

POINTS, MOST_VALIDATED_WITH = 60, 8
THRESHOLD_SHARE = 0.8
RESULTS = "newcomer.json"


def newcomer(run: Run, keys: NewcomerKeys, out: Path) -> dict[str, Any]:
    """Writes `newcomer.json` and the curves into `out`, and returns the former."""
    other = "sender" if keys.role == "receiver" else "receiver"
    places = [place for place in run.survivors if other in run.config.population[place][1].roles]
    if not places:
        raise InputError(f"newcomer: the run ends with no {other} to learn from")
    arena = Arena(newcomer_config(run.config, keys), run.arena.views, run.hardware, run.track)
    arena.trunks.update(
        {vision: trunk for vision, trunk in run.arena.trunks.items() if vision in arena.trunks}
    )
    check_arena(arena, out)
    (stranger,), residents = arena.agents([0]), run.trained(run.arena, places)
    chance = arena.dealer("val").chance
    threshold = keys.threshold or chance + THRESHOLD_SHARE * (run.results["validation"]["accuracy"] - chance)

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
    results = {"role": keys.role, "encoder": stranger.encoder_kind, "chance": chance, "threshold": threshold}
    for name, attempts in courses.items():
        curve = {step: fmean(points[step] for points, _ in attempts) for step in attempts[0][0]}
        results[name] = {
            "test_accuracy": fmean(accuracy for _, accuracy in attempts),
            "steps_to_threshold": next(
                (step for step, accuracy in curve.items() if accuracy >= threshold), None
            ),
            "curve": curve,
        }
    save_for_print(newcomer_curves(results), out / "newcomer")
    write_json(out / RESULTS, results)
    return read_json(out / RESULTS)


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

    steps, senders, receivers = config.train.steps, *(sorted(set(side)) for side in zip(*pairs, strict=True))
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
