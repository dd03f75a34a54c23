"""`refpop export`: a run's language, in the convention of the Emergent Language Corpus Collection."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import SPLITS
from refpop.runners.config.assembly import make_channel
from refpop.runners.report.text import as_csv
from refpop.runners.saved import Run
from refpop.runners.store.folder import write_atomically, write_json


def export(run: Run, out: Path, split: str = "all", senders: Sequence[str] = ()) -> int:
    """Each sender's greedy message for each image. Returns the number of lines."""
    channel, speaking = make_channel(run.config), run.config.players("sender")
    if channel.continuous:
        raise InputError("this run's channel is continuous, so it has no symbols to export")
    if split not in (*SPLITS, "all"):
        raise InputError(f"--split: '{split}' is unknown; {suggest(split, [*SPLITS, 'all'])}")
    for name in set(senders) - set(speaking):
        raise InputError(f"--sender: the run has no sender '{name}'; {suggest(name, speaking)}")
    step, images = run.results["best_step"], run.images
    names = list(dict.fromkeys(senders)) or [run.names[p] for p in run.survivors if run.names[p] in speaking]
    split_of = {image: name for name in SPLITS for image in images.splits[name].tolist()}
    shown = np.arange(len(images)) if split == "all" else images.splits[split]
    about = [
        (images.pictures[i].name, images.class_names[images.labels[i]], split_of.get(i, "probe"))
        for i in shown
    ]
    lines: list[str] = []
    rows: list[Sequence[object]] = [("line", "image", "class", "split", "sender")]
    for agent in run.trained(run.arena, [run.config.places[name] for name in names]):
        messages = agent.describe_images(torch.from_numpy(shown).to(agent.table.device))
        for message, length, facts in zip(
            messages.tolist(), channel.lengths(messages).tolist(), about, strict=True
        ):
            lines.append(json.dumps(message[:length]) + "\n")
            rows.append((len(lines), *facts, agent.name))
    write_atomically(out / "corpus.jsonl", "".join(lines).encode())
    write_atomically(out / "corpus.csv", as_csv(rows))
    game = run.config.game.model_dump(include={"vocab_size", "max_length", "variable_length"})
    write_json(out / "metadata.json", {**game, "senders": names, "split": split, "step": step})
    return len(lines)
