"""However often a command is killed, repeating it with --resume ends as if it never was."""

import itertools
import multiprocessing
import os
import random
import shutil
import time

import pytest
import yaml
from helpers import events_of, results_of

from refpop.runners.cli import main

pytestmark = pytest.mark.slow
KILLS, MOST_RUNS = 20, 40
# Forking from a process that has the imports makes the kills land in the work, and not in start-up.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["refpop.runners.study.running", "refpop.runners.listeners", "torch._dynamo"]
)

SEEING = {"data": {"views": 2}, "vision": {"backbone": "small", "image_size": 32}}
POPULATION = SEEING | {
    "game": {"vocab_size": 8, "max_length": 3},
    "train": {"steps": 160, "batch_size": 16, "validate_every": 20, "log_every": 5},
    "evaluation": {"validation_games": 200, "test_games": 200},
    "generations": {"every": 70, "imitate": True, "imitation_steps": 5},
    "agents": [
        {"name": "a", "listener_model": True},
        {"name": "b", "encoder": "protopnet", "learner": "reinforce"},
        {"name": "c", "encoder": "concept_whitening", "update_probability": 0.7},
    ],
}
LISTENERS = SEEING | {
    "perception": {"epochs": 6},
    "speaker": {"updates": 220, "hidden": 4},
    "evaluation": {"practice_games": [1, 4], "episodes": 200, "cluster_episodes": 200},
    "policies": ["active", "no_embedding", "reactive"],
}
STUDY = {
    "base": POPULATION | {"agents": [{"name": "a", "count": 2, "encoder": {"epochs": 3}}]},
    "seeds": 2,
    "grid": {"game.vocab_size": [4, 8]},
    "newcomers": [{"steps": 10}],
}


def command_with_cache(arguments, cache):
    os.environ["REFPOP_CACHE"] = cache
    main(arguments)


def finishes(arguments, folder, seconds=None):
    arguments = [*arguments, "--resume", f"--out={folder / 'out'}"]
    process = PROCESSES.Process(target=command_with_cache, args=(arguments, str(folder / "cache")))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return process.exitcode == 0


def stage(folder):
    if any(not (entry / "checksums.json").exists() for entry in folder.glob("cache/encoders/*/")):
        return "encoders"
    runs = {path.parent.parent for path in folder.glob("out/**/checkpoints/*.safetensors")}
    return "games" if any(not (run / "results.json").exists() for run in runs) else "other"


def outcome(folder):
    out, found = folder / "out", {}
    for run in (path.parent for path in out.rglob("results.json")):
        events = events_of(run)
        tags = set(events.Tags()["scalars"]) - {"all/games_per_second"}
        curves = {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}
        assert curves
        found[run.relative_to(out)] = results_of(run), curves
    return found | {path.name: path.read_text() for path in out.glob("results.csv")}


@pytest.mark.parametrize(
    ("command", "keys"),
    [("train --agents", POPULATION), ("listeners --config", LISTENERS), ("study --workers=1", STUDY)],
    ids=["train", "listeners", "study"],
)
def test_kills_at_twenty_random_moments_change_nothing(command, keys, photos, tmp_path):
    data, file = shutil.copytree(photos, tmp_path / "data"), tmp_path / "keys.yaml"
    (data / "attributes.csv").write_text("class,r,g,b\nred,1,0,0\nyellow,1,1,0\ngreen,0,1,0\ncyan,0,1,1")
    file.write_text(yaml.safe_dump(keys))
    arguments = [*command.split(), str(file), f"--data={data}", "--device=cpu"]
    finishes(["train", "--help"], tmp_path)  # starts the server, off the clock
    began = time.perf_counter()
    assert finishes(arguments, tmp_path / "unbroken")
    seconds, expected = time.perf_counter() - began, outcome(tmp_path / "unbroken")
    moments, stages = random.Random(0), []
    for number in range(MOST_RUNS):
        folder = tmp_path / str(number)
        for attempt in itertools.count():
            # Each wait may be longer than the last, so that a slow moment cannot keep a run from ending.
            if finishes(arguments, folder, moments.uniform(0, seconds * (0.4 + 0.03 * attempt))):
                break
            stages.append(stage(folder))
        assert outcome(folder) == expected
        if len(stages) >= KILLS and {"encoders", "games"} <= set(stages):
            return
    pytest.fail(f"the kills missed a stage: {stages}")
