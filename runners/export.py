"""`refpop export`: a run's language, in the convention of the Emergent Language Corpus Collection."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refpop.common.cache import hash_of
from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import SPLITS
from refpop.runners.config.assembly import make_channel
from refpop.runners.report.text import as_csv, slug
from refpop.runners.saved import Run
from refpop.runners.store.outputs import as_json

CORPUS, KEY, METADATA = "corpus.jsonl", "corpus.csv", "metadata.json"


def export(run: Run, out: Path | None, split: str = "all", senders: Sequence[str] = ()) -> dict[str, Path]:
    """Each sender's greedy message for each image. Returns each sender's corpus.

    Senders speak different languages, so each has its own. The first one's is also at the top of the folder.
    """
    channel, speaking = make_channel(run.config), run.config.players("sender")
    if channel.continuous:
        raise InputError("this run's channel is continuous, so it has no symbols to export")
    if split not in (*SPLITS, "all"):
        raise InputError(f"--split: '{split}' is unknown; {suggest(split, [*SPLITS, 'all'])}")
    for name in set(senders) - set(speaking):
        raise InputError(f"--sender: the run has no sender '{name}'; {suggest(name, speaking)}")
    names = list(dict.fromkeys(senders)) or [run.names[p] for p in run.survivors if run.names[p] in speaking]
    homes = {name: f"senders/{run.config.numbers[name]}-{slug(name)}/" * (len(names) > 1) for name in names}
    files = [home + file for home in {"", *homes.values()} for file in (CORPUS, KEY, METADATA)]
    chosen = [split] * (split != "all") + [slug(names[0]), hash_of(names)[:8]] * bool(senders)
    outputs = run.outputs(out, run.folder.path / "-".join(["export", *chosen]), files, (split, names))
    images, game = (
        run.images,
        run.config.game.model_dump(include={"vocab_size", "max_length", "variable_length"}),
    )
    split_of = {image: name for name in SPLITS for image in images.splits[name].tolist()}
    shown = np.arange(len(images)) if split == "all" else images.splits[split]
    about = [
        (line, images.pictures[i].name, images.class_names[images.labels[i]], split_of.get(i, "probe"))
        for line, i in enumerate(shown, 1)
    ]
    for agent in run.trained([run.config.numbers[name] for name in names]):
        messages = agent.describe(shown)
        said = zip(messages.tolist(), channel.lengths(messages).tolist(), strict=True)
        corpus = {
            CORPUS: "".join(json.dumps(message[:length]) + "\n" for message, length in said).encode(),
            KEY: as_csv(
                [("line", "image", "class", "split", "sender"), *((*row, agent.name) for row in about)]
            ),
            METADATA: as_json(
                {**game, "senders": [agent.name], "split": split, "step": run.results["best_step"]}
            ),
        }
        places = {homes[agent.name], *[""] * (agent.name == names[0])}
        outputs.write({home + file: content for home in places for file, content in corpus.items()})
    return {name: outputs.folder / home / CORPUS for name, home in homes.items()}
