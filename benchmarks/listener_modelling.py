"""Listener modelling: seconds to a reward beside rcorona/conceptual_img_ref, and the showcase's conditions.

python benchmarks/listener_modelling.py [--authors PATH] [--data CUB] [--json OUT] [--only KEY...]
"""

import argparse
import itertools
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import Figures, Jobs, compare, in_processes, main, needs_photographs

from refpop.agents.embedding_speaker import EmbeddingSpeaker
from refpop.common.hardware import Hardware
from refpop.common.progress import silent
from refpop.populations.games.attribute import reward_curve
from refpop.populations.games.attribute_training import optimiser_for, train_speaker
from refpop.runners.config.listeners_assembly import AttributeParts, make_speaker
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.reading import load_config
from refpop.runners.config.schema import Config
from refpop.runners.report.terminal import Terminal
from refpop.runners.store.folder import RunFolder
from refpop.runners.train import run_population

# Both sides are judged as the authors' code judges itself: on training episodes, after 100 practice games.
GOAL, PRACTICE, EPISODES_PER_CHECK, UPDATES_PER_CHECK = 0.85, 100, 640, 10
LIMIT_SECONDS = 600
CONDITIONS = {
    "none": ["listener_model=false"],
    "embedding": [],
    "told": ["listener_model=told"],
    "none_reinforce": ["listener_model=false", "learner=reinforce"],
    "embedding_reinforce": ["learner=reinforce"],
}


def ours_to_goal(setup: AttributeParts) -> Figures:
    game, seconds = setup.game("train"), 0.0
    speaker = make_speaker(setup.config, "epsilon_greedy", game)
    assert isinstance(speaker, EmbeddingSpeaker)
    updates = train_speaker(speaker, optimiser_for(speaker), game, setup.training("epsilon_greedy"), 0)
    for check in itertools.count(1):
        began = time.perf_counter()
        done = list(itertools.islice(updates, UPDATES_PER_CHECK))
        seconds += time.perf_counter() - began
        reward = float(reward_curve(speaker, game, [PRACTICE], 5, EPISODES_PER_CHECK, check)[PRACTICE].mean())
        if reward >= GOAL or not done:
            break
    return {"seconds": seconds, "updates": check * UPDATES_PER_CHECK, "reward": reward}


def authors_to_goal(checkout: Path, setup: AttributeParts) -> Figures:
    """Their own command on our scores. Its start-up is not counted."""
    train = setup.images.splits["train"]
    with tempfile.NamedTemporaryFile() as scores:
        pickle.dump({"train": {"features": setup.scores("speaker")[train]}}, scores)
        scores.flush()
        attributes = setup.hard.shape[1]
        options = {
            **dict.fromkeys(("speaker_dataset", "listener_dataset"), scores.name),
            **{
                "n_attrs": attributes,
                "n_corrupt": int(0.9 * attributes),
                "n_targets": 5,
                "epsilon_stdd": 1e-9,
            },
            **{"batch_sz": EPISODES_PER_CHECK // UPDATES_PER_CHECK, "eval_step": UPDATES_PER_CHECK},
            **{"eval_idx_list": "1,5,10,20,40,80", "device": "cpu", "seed": 1},
        }
        command = [sys.executable, "-u", "-m", "experiments.image_reference"]
        command += ["--embed_agents", "--curriculum", "--train_on_eval"]
        command += [word for name, value in options.items() for word in (f"-{name}", str(value))]
        with subprocess.Popen(command, cwd=checkout / "src", stdout=subprocess.PIPE, text=True) as process:
            times = []
            for line in (line for line in process.stdout or () if line.startswith("Update")):
                times.append(time.perf_counter())
                reward = float(line.split()[-1])
                if reward >= GOAL or times[-1] - times[0] > LIMIT_SECONDS:
                    process.terminate()
                    return {
                        "seconds": times[-1] - times[0],
                        "updates": len(times) * UPDATES_PER_CHECK,
                        "reward": reward,
                    }
    sys.exit("--authors: their command stopped early")


def time_to_reward(checkout: Path | None, data: Path) -> Figures:
    setup = AttributeParts.of(
        load_config(ListenersConfig, "configs/listeners.yaml", values={"data.path": str(data)}),
        Hardware.choose(),
        silent,
    )
    runs = {"ours": ours_to_goal(setup)} | ({"peer": authors_to_goal(checkout, setup)} if checkout else {})
    return compare([runs["ours"]["seconds"]], checkout and [runs["peer"]["seconds"]]) | {"runs": runs}


def showcase_run(condition: str, seed: int) -> dict[str, Any]:
    keys = [f"agents.speaker.{key}" for key in CONDITIONS[condition]]
    config, terminal = (
        load_config(Config, "configs/listener_modeling.yaml", keys, {"seed": seed}),
        Terminal(quiet=True),
    )
    with tempfile.TemporaryDirectory() as out:
        test: dict[str, Any] = run_population(config, RunFolder(Path(out)), False, terminal)["test"]
    return test


def showcase() -> Figures:
    """Test accuracy for seeds 0, 1 and 2."""
    tests = in_processes(showcase_run, itertools.product(CONDITIONS, range(3)))
    figures: Figures = {name: [tests[name, seed]["accuracy"] for seed in range(3)] for name in CONDITIONS}
    for name in ("embedding", "embedding_reinforce"):
        models = [tests[name, seed]["listener_models"]["speaker"] for seed in range(3)]
        figures[f"{name}_swapped"] = [model["swapped_embedding"] for model in models]
        curves = [model["accuracy_by_games"] for model in models]
        figures[f"{name}_by_games"] = {
            games: float(np.mean([c[games] for c in curves])) for games in curves[0]
        }
    return figures


def jobs(given: argparse.Namespace) -> Jobs:
    return {
        "time_to_reward": needs_photographs(partial(time_to_reward, given.authors), given.data),
        "showcase": showcase,
    }


if __name__ == "__main__":
    main(__doc__, jobs, "--authors")
