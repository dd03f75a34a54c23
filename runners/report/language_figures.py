"""The pictures of Garcia, Clouse and Butler (2022): vocabulary use, prototypes and concepts."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.concept_senders import LatentAttentionSender
from refpop.common.spacing import evenly_spaced
from refpop.metrics import vocabulary_area, vocabulary_usage
from refpop.populations.language import Corpus
from refpop.runners.report.corpora import Recorder
from refpop.runners.report.exemplars import Exemplars
from refpop.runners.report.figures import short

TILE, GAP = 96, 4
MOST_AGENTS, MOST_STEPS, MOST_CLASSES = 8, 10, 30
MOST_PROTOTYPES, PROTOTYPES_PER_ROW, MOST_CONCEPTS, MESSAGES = 100, 10, 12, 6


def language_figures(recorder: Recorder, agents: Sequence[Agent]) -> Iterator[tuple[str, Agent, Figure]]:
    """Each kind of picture, for each agent that it applies to, of an evenly spaced few."""
    encoders = recorder.encoders
    for agent in evenly_spaced(agents, MOST_AGENTS):
        exemplars = Exemplars(encoders[agent.number])
        if exemplars.are_patches:
            yield "prototypes", agent, prototypes(exemplars)
        if exemplars.count:
            yield "concepts", agent, top_images(exemplars)
        if agent.speaker and not agent.channel.continuous:
            corpus = recorder.corpus(agent)
            yield "vocabulary", agent, vocabulary(corpus, encoders.images.class_names)
            if isinstance(sender := agent.speaker.sender, LatentAttentionSender):
                yield "active_concepts", agent, active_concepts(agent, sender, exemplars, recorder, corpus)


def vocabulary(corpus: Corpus, class_names: Sequence[str]) -> Figure:
    arguments = corpus.messages, corpus.labels, corpus.channel.vocab_size, corpus.channel.end
    usage, classes = vocabulary_usage(*arguments), np.unique(corpus.labels)
    panels = {f"step {step + 1}": counts for step, counts in enumerate(usage[:MOST_STEPS])}
    panels[f"all steps: area {vocabulary_area(*arguments):.2f}"] = usage.sum(0)
    columns = min(4, len(panels))
    rows, height = math.ceil(len(panels) / columns), 0.5 + 0.11 * np.clip(len(classes), 10, MOST_CLASSES)
    figure = Figure((1.8 + 2.6 * columns, 0.9 + height * rows))
    width, tall = figure.get_size_inches()
    figure.subplots_adjust(1.7 / width, 0.6 / tall, 0.99, 1 - 0.3 / tall, 0.06, 0.6 / height)
    for place, (title, counts) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(np.ma.masked_equal(shares, 0), "viridis_r", aspect="auto", vmin=0, interpolation="none")
        axes.set_title(title, fontsize=9, pad=3, y=1)  # left to find its own place, it measures every tick
        named = classes if place % columns == 0 and len(classes) <= MOST_CLASSES else classes[:0]
        axes.set_yticks(
            range(len(named)), [short(class_names[c]) for c in named], fontsize=7, parse_math=False
        )
        axes.tick_params("x", labelsize=7)
    figure.supxlabel("symbol; darker is a larger share of the class's uses, and white is none", fontsize=9)
    return figure


def prototypes(exemplars: Exemplars) -> Figure:
    chosen, owners = evenly_spaced(range(exemplars.count), MOST_PROTOTYPES), exemplars.owners()
    rows = [chosen[start : start + PROTOTYPES_PER_ROW] for start in range(0, len(chosen), PROTOTYPES_PER_ROW)]
    names = [" to\n".join(dict.fromkeys(short(owners[c]) for c in (row[0], row[-1]))) for row in rows]
    title = f"The source patch of {len(chosen)} of {exemplars.count} prototypes"
    return _contact_sheet(
        [[exemplars.source(concept, TILE) for concept in row] for row in rows], names, title
    )[0]


def top_images(exemplars: Exemplars) -> Figure:
    chosen, owners = evenly_spaced(range(exemplars.count), MOST_CONCEPTS), exemplars.owners()
    names = [f"concept {concept}\n{short(owners[concept])}" for concept in chosen]
    title = f"The top test images of {len(chosen)} of {exemplars.count} concepts"
    return _contact_sheet([exemplars.top(concept, TILE) for concept in chosen], names, title)[0]


@torch.no_grad()
def active_concepts(
    agent: Agent, sender: LatentAttentionSender, exemplars: Exemplars, recorder: Recorder, corpus: Corpus
) -> Figure:
    images, items = (
        recorder.encoders.images,
        np.unique(np.linspace(0, len(recorder.rows) - 1, MESSAGES).astype(int)),
    )
    shown, messages = recorder.rows[items], corpus.messages[items]
    active = sender.active_concepts(
        cast(Tensor, agent.see(shown).concepts), torch.from_numpy(messages).to(agent.device)
    )
    lengths = agent.channel.lengths(messages).clip(max=MOST_STEPS)
    said = [concepts[:length] for concepts, length in zip(active.tolist(), lengths, strict=True)]
    tiles = {concept: exemplars.source(concept, TILE) for concept in set(itertools.chain(*said))}
    rows = [
        [images.pictures[i].open(TILE), *map(tiles.__getitem__, row)]
        for i, row in zip(shown, said, strict=True)
    ]
    names = [short(images.class_names[images.labels[image]]) for image in shown]
    figure, axes = _contact_sheet(rows, names, "The most active concept at each step, as concept: symbol")
    columns = ["target", *(f"step {step + 1}" for step in range(lengths.max()))]
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, fontsize=8)
    for row, concepts in enumerate(said):
        for step, concept in enumerate(concepts):
            label = f"{concept}: {messages[row, step]}"
            axes.text(
                step + 1.04, row + 0.04, label, va="top", fontsize=7, bbox={"fc": "white", "pad": 1, "lw": 0}
            )
    return figure


def _contact_sheet(
    rows: Sequence[Sequence[Image.Image]], names: Sequence[str], title: str
) -> tuple[Figure, Axes]:
    """One unit of the axes is one tile."""
    columns, pitch = max(map(len, rows)), TILE + GAP
    sheet = Image.new("RGB", (columns * pitch, len(rows) * pitch), "white")
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (column * pitch, row * pitch))
    width, height = max(columns, 3) + 1.9, len(rows) + 0.7
    figure = Figure((width, height))
    axes = figure.add_axes((1.8 / width, 0.3 / height, columns / width, len(rows) / height), frame_on=False)
    axes.imshow(sheet, extent=(0, columns, len(rows), 0))
    axes.set_yticks(np.arange(len(rows)) + 0.5, names, fontsize=8, parse_math=False)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.set_title(title, fontsize=10, y=1)
    return figure, axes
