"""The shipped configs as a user runs them: accuracy, seconds and peak memory, from a cold and a warm cache.

python benchmarks/main_job.py [--data CUB] [--json OUT] [--only KEY...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import Figures, in_processes, main, needs_photographs

from refpop.common.hardware import Hardware
from refpop.populations.evaluation import all_pairs
from refpop.runners.config.assembly import make_agents, make_exam, make_game, make_trainer
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.looking import make_images
from refpop.runners.config.reading import load_config
from refpop.runners.config.scheduling import make_schedule
from refpop.runners.config.schema import Config

SEEDS = range(3)
LARGE_SPLITS = {"train": 64, "val": 16, "test": 20}


def run(cache: Path, *arguments: str) -> Figures:
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            Path(__file__).parent.parent / "runners/population.py",
            f"--out={out}",
            *arguments,
        ]
        began = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env={**os.environ, "REFPOP_CACHE": str(cache)}
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        seconds, results = time.perf_counter() - began, json.loads(Path(out, "results.json").read_text())
    test, encoders = results["test"], results["encoders"].values()
    best_convnet = max(report["accuracy"] for report in encoders if report["type"] == "convnet")
    return {
        "seconds": seconds,
        "peak_gb": usage.ru_maxrss / 2**20,
        "accuracy": test["accuracy"],
        "worst_pair": min(pair["accuracy"] for pair in test["pairs"]),
        "shuffled": test["controls"]["shuffled_messages"],
        "convnet_classifies": best_convnet,
        "worst_encoder_classifies": min(report["accuracy"] for report in encoders),
        "worst_whitening_auc": min(r["concept_auc"] for r in encoders if r["type"] == "concept_whitening"),
    }


def cold_and_warm(config: str, data: Path | None = None) -> Figures:
    figures: Figures = {}
    for seed in SEEDS:
        arguments = [
            f"--agents=configs/{config}.yaml",
            f"--seed={seed}",
            *([f"--data={data}"] if data else []),
        ]
        with tempfile.TemporaryDirectory() as cache:
            figures[seed] = run(Path(cache), *arguments)
            figures[seed]["warm_seconds"] = run(Path(cache), *arguments)["seconds"]
    return figures


def last_accuracy(data: Path, seed: int, steps: int) -> float:
    kinds = {"conv-rl": "convnet", "proto-rl": "protopnet", "cw-rl": "concept_whitening"}
    entries = [{"name": name, "encoder": kind, "learner": "reinforce"} for name, kind in kinds.items()]
    keys = [f"agents={json.dumps(entries)}", f"train.steps={steps}"]
    config = load_config(Config, "configs/cub10.yaml", keys, {"seed": seed, "data.path": str(data)})
    encoders = Encoders.of(config, make_images(config), Hardware.choose())
    game = make_game(encoders)
    agents = make_agents(encoders, game)
    trainer = make_trainer(config, agents, game, make_schedule(config, steps), encoders.hardware)
    for step in range(steps):
        trainer.step(step)
    return float(np.mean(list(make_exam(config, game, "test").accuracy(agents, all_pairs(agents)).values())))


def reinforce_for_longer(data: Path) -> Figures:
    """cub10's three REINFORCE agents, at their last step, so that no choice of checkpoint hides a decline."""
    runs = [(seed, steps) for steps in (5000, 1000) for seed in SEEDS]
    accuracies = in_processes(partial(last_accuracy, data), runs)
    return {seed: {steps: accuracies[seed, steps] for steps in (1000, 5000)} for seed in SEEDS}


def large_set() -> Figures:
    """60,000 JPEGs of 84 pixels in mini-ImageNet's layout: noise around one pattern for each class."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "images").mkdir()
        for split, classes in LARGE_SPLITS.items():
            rows = [
                (f"{split}{label}-{number}.jpg", label) for label in range(classes) for number in range(600)
            ]
            patterns = rng.integers(0, 192, (classes, 6, 6, 3), np.uint8)
            for name, label in rows:
                pixels = patterns[label] + rng.integers(0, 64, (6, 6, 3), np.uint8)
                Image.fromarray(pixels).resize((84, 84)).save(root / "images" / name)
            (root / f"{split}.csv").write_text(
                "filename,label\n" + "".join(f"{n},{split}{c}\n" for n, c in rows)
            )
        keys = ["vision.image_size=64", "train.steps=100", "evaluation.distractors=1023"]
        keys += ["agents=[{}, {encoder: protopnet}, {encoder: concept_whitening}]"]
        keys += [f"agents.{place}.encoder.epochs=0.2" for place in range(3)]
        return run(
            root / "cache", "--agents=configs/mixed.yaml", f"--data={root}", *(f"--set={key}" for key in keys)
        )


if __name__ == "__main__":
    main(
        __doc__,
        lambda given: {
            "mixed": partial(cold_and_warm, "mixed"),
            "cub10": needs_photographs(partial(cold_and_warm, "cub10"), given.data),
            "reinforce_for_longer": needs_photographs(reinforce_for_longer, given.data),
            "large_set": large_set,
        },
    )
