"""Every command and public function, at a usual size and at ten times that.

python benchmarks/scaling.py [--json OUT] [--only KEY...]

`growth` is the larger time over the smaller.
"""

import io
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import yaml
from PIL import Image
from timing import Figures, interleave, main, now

import refpop.envs  # noqa: F401
from refpop import metrics
from refpop.datasets.loading import load_images
from refpop.runners import api, cli

Seconds = dict[str, float]
GAME = {"game": {"vocab_size": 20, "max_length": 4}, "train": {"steps": 50, "batch_size": 64}}
SMALL = {"data": {"views": 1}, "vision": {"backbone": "small"}}
KINDS = "convnet", "protopnet", "concept_whitening"


def once(work: Callable[[], object]) -> float:
    began = now()
    work()
    return now() - began


def command(*words: object) -> float:
    """In this process, so the imports, which every command pays alike, are off the clock."""

    def run() -> None:
        with redirect_stdout(io.StringIO()):
            cli.app(list(map(str, words)), standalone_mode=False)

    return once(run)


def write(path: Path, keys: object) -> Path:
    path.write_text(yaml.safe_dump(keys))
    return path


def write_images(folder: Path, count: int) -> Path:
    """Ten classes of JPEGs, each noise around its own pattern, with attributes."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 160, (10, 6, 6, 3), np.uint8)
    for number in range(count):
        (place := folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        pixels = patterns[number % 10] + rng.integers(0, 96, (6, 6, 3), np.uint8)
        Image.fromarray(pixels).resize((160, 120)).save(place / f"{number}.jpg")
    rows = [["class", *range(20)], *([f"class{label}", *rng.random(20)] for label in range(10))]
    (folder / "attributes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return folder


def write_features(path: Path, count: int) -> Path:
    rng, labels = np.random.default_rng(0), np.arange(count) % 10
    np.savez(path, features=rng.normal(size=(10, 256))[labels] + rng.normal(size=(count, 256)), labels=labels)
    return path


def a_runs_life(config: Path, data: Path, out: Path) -> Seconds:
    seconds = {"check": command("check", config, "--data", data)}
    seconds["train"] = command("train", "--agents", config, "--data", data, "--out", out)
    seconds |= {name: command(name, out) for name in ("evaluate", "report", "export")}
    seconds["newcomer"] = command("newcomer", out, "--steps=50")
    return seconds | {"cache": command("cache"), "cross_play": once(api.Run(out).cross_play)}


def images(folder: Path, times: int) -> Seconds:
    """500 images, from an empty cache."""
    data = write_images(folder / "images", 500 * times)
    config = write(folder / "c.yaml", GAME | SMALL | {"agents": [{"encoder": kind} for kind in KINDS]})
    seconds = {"load_images": once(partial(load_images, data))} | a_runs_life(config, data, folder / "run")
    run, files = api.Run(folder / "run"), sorted(data.glob("*/*"))[: 20 * times]
    seconds["describe"] = once(lambda: [run.describe("convnet", file) for file in files])
    seconds["pick"] = once(partial(run.pick, "protopnet", [1], files))
    seconds["make_env"] = once(lambda: gymnasium.make("refpop/Receiver-v0", data=data).reset())
    keys = SMALL | {"speaker": {"updates": 10 * times}, "policies": ["active", "bayes"]}
    keys["evaluation"] = {"episodes": 500 * times, "cluster_episodes": 1000 * times}
    config = write(folder / "l.yaml", keys)
    return seconds | {
        "listeners": command("listeners", "--config", config, "--data", data, "--out", folder / "l")
    }


def population(folder: Path, agents: int, rows: int) -> Seconds:
    config = write(folder / "c.yaml", GAME | {"agents": [{"count": agents}]})
    return a_runs_life(config, write_features(folder / "features.npz", rows), folder / "run")


def study(folder: Path, times: int) -> Seconds:
    """4 runs."""
    keys = {
        "base": GAME | {"agents": [{"count": 2}]},
        "seeds": 2 * times,
        "grid": {"game.max_length": [2, 4]},
    }
    data = write_features(folder / "features.npz", 500)
    words = "study", write(folder / "s.yaml", keys), "--data", data, "--out", folder / "out"
    return {"study": command(*words), "study_again": command(*words)}


def functions(_: Path, times: int) -> Seconds:
    """300 messages. Top.Sim and Dis.Sim compare all pairs of them."""
    rng, count = np.random.default_rng(0), 300 * times
    said, other = rng.integers(20, size=(2, count, 10))
    vectors, factors, labels = (
        rng.random((count, 256)),
        rng.integers(5, size=(count, 4)),
        rng.integers(10, size=count),
    )
    calls = {
        metrics.topsim: (said, vectors),
        metrics.dissim: (said, vectors),
        metrics.posdis: (said, factors),
        metrics.bosdis: (said, factors),
        metrics.message_entropy: (said,),
        metrics.mutual_information: (said, labels),
        metrics.message_length: (said,),
        metrics.distinct_messages: (said,),
        metrics.language_similarity: (said, other),
        metrics.vocabulary_usage: (said, labels, 20),
        metrics.vocabulary_area: (said, labels, 20),
        metrics.permutation_baseline: (metrics.posdis, said, factors),
        metrics.variation_of_information: (labels, factors[:, 0]),
        metrics.concept_auc: (vectors[:, :10], labels, range(10)),
        metrics.cka: (vectors, vectors**2),
        metrics.pairwise_cka: ([vectors[:, :64]] * 3,),
        metrics.estimate: (labels,),
    }
    rivals = {function.__name__: partial(function, *arguments) for function, arguments in calls.items()}
    return {name: min(seconds) for name, seconds in interleave(rivals, rounds=3).items()}


def envs(_: Path, times: int) -> Seconds:
    """A step of 256 copies, and a round of 4 senders and 4 receivers."""
    rivals = {}
    for name in ("Sender", "Receiver", "AttributeSpeaker"):
        env = gymnasium.make_vec(f"refpop/{name}-v0", 256 * times)
        env.reset(seed=0)
        rivals[name] = partial(env.step, env.action_space.sample())
    crowd = pettingzoo.make(
        "parallel", "refpop/referential-v0", senders=4 * times, receivers=4 * times, rounds=1
    )
    actions = {agent: crowd.action_space(agent).sample() for agent in crowd.possible_agents}
    rivals["parallel_round"] = lambda: (crowd.reset(), crowd.step(actions), crowd.step(actions))
    return {name: min(seconds) for name, seconds in interleave(rivals, rounds=5, calls=20).items()}


def at_both_sizes(work: Callable[[Path, int], Seconds]) -> Figures:
    found = []
    for times in (1, 1, 10):  # the first pays for what is imported late
        with tempfile.TemporaryDirectory() as folder:
            os.environ["REFPOP_CACHE"] = str(Path(folder, "cache"))
            found.append(work(Path(folder), times))
    _, usual, large = found
    return {
        name: {"usual": usual[name], "large": large[name], "growth": large[name] / usual[name]}
        for name in usual
    }


if __name__ == "__main__":
    works = {
        "images": images,
        "rows": lambda folder, times: population(folder, 3, 5000 * times),
        "agents": lambda folder, times: population(folder, 5 * times, 500),
        "study": study,
        "functions": functions,
        "envs": envs,
    }
    main(__doc__, lambda _: {key: partial(at_both_sizes, work) for key, work in works.items()})
