"""Pictures of a population."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from refpop.agents.agent import Agent
from refpop.datasets.imageset import ImageSet
from refpop.datasets.sight import Pixels
from refpop.envs.rendering import draw_game
from refpop.populations.evaluation import Exam
from refpop.populations.pairing import Pair

MAX_ANNOTATED, MAX_LABELLED = 12, 64
SAMPLE_GAMES = 8


def heat_map(accuracies: Mapping[Pair, float], names: Sequence[str], chance: float, title: str) -> Pixels:
    senders, rows = np.unique([sender for sender, _ in accuracies], return_inverse=True)
    receivers, columns = np.unique([receiver for _, receiver in accuracies], return_inverse=True)
    grid = np.full((len(senders), len(receivers)), np.nan)
    grid[rows, columns] = list(accuracies.values())
    side = float(np.clip(2 + 0.16 * max(grid.shape), 5.5, 12))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(grid, vmin=chance, vmax=1), label="accuracy, from chance", shrink=0.8)
    axes.set(title=title, xlabel="receiver", ylabel="sender")
    if max(grid.shape) <= MAX_LABELLED:
        style: dict[str, Any] = {"parse_math": False, "fontsize": 8}
        axes.set_xticks(range(len(receivers)), [_short(names[i]) for i in receivers], rotation=90, **style)
        axes.set_yticks(range(len(senders)), [_short(names[i]) for i in senders], **style)
    if max(grid.shape) <= MAX_ANNOTATED:
        for row, column, value in zip(rows, columns, accuracies.values(), strict=True):
            colour = "black" if value > (1 + chance) / 2 else "white"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
    return as_pixels(figure)


def as_pixels(figure: Figure) -> Pixels:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:16]}…{name[-7:]}"


def sample_games(exam: Exam, agents: Sequence[Agent], pairs: Sequence[Pair], images: ImageSet) -> Pixels:
    """The exam's first games, not picked for their outcome, each played by a different pair."""
    chosen = [
        pairs[game * len(pairs) // SAMPLE_GAMES] for game in range(min(SAMPLE_GAMES, len(exam.deal.target)))
    ]
    played = {each.pair: each for each in exam.play(agents, list(dict.fromkeys(chosen)))}
    rows = []
    for game, pair in enumerate(chosen):
        sender, receiver = agents[pair[0]], agents[pair[1]]
        _, said, choices, _ = played[pair]
        caption = (
            f"{sender.name} to {receiver.name}: {sender.channel.spell(said.distinct[said.of_game[game]])}"
        )
        candidates = [images.pictures[image] for image in exam.deal.candidates[game].tolist()]
        rows.append(draw_game(candidates, int(exam.deal.target[game]), caption, int(choices[game])))
    return np.concatenate(rows)
