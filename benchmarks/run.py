"""Time refpop, beside a checkout of facebookresearch/EGG, and another of refpop, if you supply them.

python benchmarks/run.py [--egg PATH] [--baseline PATH] [--repeats N]
    [--data CUB] [--json OUT] [--only KEY...]
"""

import argparse
import importlib
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import photographs
import steps
import whole_jobs
from timing import Figures, Jobs, compare, interleave, main
from with_egg import import_egg

from refpop.metrics import topsim


def topsim_of(egg: ModuleType | None, items: int) -> Figures:
    rng = np.random.default_rng(0)
    meanings = rng.normal(size=(items, 2048))
    messages = 1 + meanings[:, :1000].reshape(items, 10, 100).argmax(-1)
    values = {}
    rivals = {"ours": lambda: values.update(ours=topsim(messages, meanings))}
    if egg:
        analysis = importlib.import_module("egg.core.language_analysis")
        compute = analysis.TopographicSimilarity.compute_topsim
        # EGG's own cosine is a Python call for each pair, so the slow side runs once.
        rivals["peer"] = lambda: values.update(peer=compute(meanings, messages.tolist(), "cosine", "edit"))
    seconds = interleave(rivals, rounds=3 if items < 1000 else 1, warm_up=0)
    if egg and abs(values["ours"] - values["peer"]) > 1e-6:
        sys.exit(f"topsim: the values differ: {values}")
    return compare(seconds["ours"], seconds.get("peer")) | {"values": values}


def topsim_at_both_sizes(egg: ModuleType | None) -> Figures:
    """The size with the lower ratio stands for both."""
    sizes = {items: topsim_of(egg, items) for items in (600, 3000)}
    return min(sizes.values(), key=lambda figures: figures["ratio"] or 0) | {"sizes": sizes}


def start_up() -> Figures:
    command = [sys.executable, str(Path(__file__).parent.parent / "runners" / "population.py")]
    cases = {"help": ["--help"], "config_error": ["--agents", "configs/mixed.yaml", "--set", "train.stepz=1"]}
    rivals = {
        name: partial(subprocess.run, command + words, capture_output=True) for name, words in cases.items()
    }
    return {name: float(np.median(seconds)) for name, seconds in interleave(rivals, rounds=5).items()}


def jobs(given: argparse.Namespace) -> Jobs:
    egg = given.egg and import_egg(given.egg)
    # Whole jobs take minutes, so they wait to be asked for.
    asked = given.baseline or given.only
    whole = whole_jobs.jobs(given.baseline, given.data, given.repeats) if asked else {}
    return steps.jobs(egg) | {
        "time_to_accuracy": partial(photographs.time_to_accuracy, egg, given.data),
        "topsim": partial(topsim_at_both_sizes, egg),
        "features": partial(photographs.features, given.data),
        "start_up": start_up,
        **whole,
    }


if __name__ == "__main__":
    main(__doc__, jobs, "--egg", "--baseline", repeats=True)
