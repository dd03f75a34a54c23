"""Pictures of a population."""

import io
import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from refpop.agents.agent import Agent
from refpop.datasets.imageset import ImageSet, Picture
from refpop.datasets.sight import Pixels
from refpop.envs.pairing import Pair
from refpop.envs.rendering import GAP, TILE, draw_game
from refpop.envs.rules import Deal
from refpop.populations.evaluation import Exam
from refpop.runners.report.text import printable
from refpop.runners.store.folder import write_atomically

MAX_ANNOTATED, MAX_LABELLED = 12, 64
SAMPLE_GAMES = 8


def heat_map(
    accuracies: Mapping[Pair, float],
    names: Sequence[str],
    chance: float,
    title: str,
    marked: Collection[Pair] = (),
    labels: tuple[str, str, str] = ("sender", "receiver", "accuracy, from chance"),
) -> Figure:
    """`marked` pairs get a red dot. `labels` are of the rows, the columns and the colours."""
    senders, rows = np.unique([sender for sender, _ in accuracies], return_inverse=True)
    receivers, columns = np.unique([receiver for _, receiver in accuracies], return_inverse=True)
    grid = np.full((len(senders), len(receivers)), np.nan)
    grid[rows, columns] = list(accuracies.values())
    side = float(np.clip(2 + 0.16 * max(grid.shape), 5.5, 12))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(grid, vmin=chance, vmax=1), label=labels[2], shrink=0.8)
    axes.set(title=title, ylabel=labels[0], xlabel=labels[1])
    if max(grid.shape) <= MAX_LABELLED:
        style: dict[str, Any] = {"parse_math": False, "fontsize": 8}
        axes.set_xticks(range(len(receivers)), [short(names[i]) for i in receivers], rotation=90, **style)
        axes.set_yticks(range(len(senders)), [short(names[i]) for i in senders], **style)
    if max(grid.shape) <= MAX_ANNOTATED:
        for row, column, value in zip(rows, columns, accuracies.values(), strict=True):
            colour = "black" if value > (1 + chance) / 2 else "white"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
    flagged = np.array([pair in marked for pair in accuracies])
    if flagged.any():
        size = min(40, (24 * side / max(grid.shape)) ** 2)
        axes.scatter(
            columns[flagged] + 0.3, rows[flagged] - 0.3, size, "red", linewidths=0, label="never met"
        )
        figure.legend(loc="outside lower right", frameon=False)
    return figure


def as_file(figure: Figure, kind: str = "png", dpi: int = 100) -> bytes:
    file = io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts. Without a date, equal figures are equal files.
    with rc_context({"pdf.fonttype": 42}), _without_glyph_warnings():
        figure.savefig(file, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
    return file.getvalue()


def for_print(figure: Figure, stem: str) -> dict[str, bytes]:
    """A PDF and a PNG, by file name."""
    return {f"{stem}.{kind}": as_file(figure, kind, dpi=200) for kind in ("pdf", "png")}


def save_for_print(figure: Figure, stem: Path) -> None:
    for name, content in for_print(figure, stem.name).items():
        write_atomically(stem.with_name(name), content)


@contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    """A name in a script that the font lacks is drawn as boxes, which is warning enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_pixels(figure: Figure) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(as_file(figure))).convert("RGB"))


def short(name: str, most: int = 24) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most - 8]}…{name[-7:]}"


def sample_games(exam: Exam, agents: Sequence[Agent], pairs: Sequence[Pair], images: ImageSet) -> Pixels:
    """The exam's first games, not picked for their outcome, each played by a different pair."""
    chosen = [pairs[game * len(pairs) // SAMPLE_GAMES] for game in range(min(SAMPLE_GAMES, exam.games))]
    pairs = list(dict.fromkeys(chosen))
    played = {pair: outcome for pair, (outcome,) in itertools.islice(exam.play(agents, pairs), len(pairs))}
    rows, deal = [], exam.deals[0]
    for game, pair in enumerate(chosen):
        sender, receiver, outcome = agents[pair[0]], agents[pair[1]], played[pair]
        said = outcome.message.vectors if sender.channel.continuous else outcome.message.symbols
        caption = f"{sender.name} to {receiver.name}: {sender.channel.spell(said[game])}"
        if isinstance(deal, Deal) and outcome.chosen is not None:
            shown = deal.candidates[game].tolist()
            target, choice = int(deal.target[game]), shown.index(int(outcome.chosen[game]))
            rows.append(draw_game([images.pictures[image] for image in shown], target, caption, choice))
        else:
            rows.append(
                draw_target(
                    images.pictures[int(outcome.target[game])],
                    f"{caption}\nreward {float(outcome.reward[game]):.2g}",
                )
            )
    return np.concatenate(rows)


def draw_target(picture: Picture, caption: str) -> Pixels:
    canvas = Image.new("RGB", (7 * TILE, TILE + GAP), "white")
    canvas.paste(picture.open(TILE), (GAP, GAP))
    spaced = caption.replace(" ", "  ")  # or symbols would run together in this font
    ImageDraw.Draw(canvas).text((TILE + 2 * GAP, GAP), spaced, "black", ImageFont.load_default(14))
    return np.asarray(canvas)
