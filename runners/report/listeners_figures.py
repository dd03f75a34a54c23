"""Pictures of the attribute game."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from refpop.datasets.imageset import Indices
from refpop.envs.attribute.rules import AttributeGame, Episodes, Floats

SHOWN_GAMES = (1, 10, 100)
TILE = 128


def reward_curves(policies: Mapping[str, Any]) -> Figure:
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, scored in policies.items():
        games = [int(mark) for mark in scored["reward"]]
        style: dict[str, Any] = {"color": "black", "linestyle": "--"} if name == "bayes" else {}
        (line,) = axes.plot(games, list(scored["reward"].values()), marker=".", label=name, **style)
        axes.fill_between(
            games, *np.transpose(list(scored["interval"].values())), color=line.get_color(), alpha=0.2
        )
    axes.set(xscale="log", xlabel="practice games", ylabel="mean reward, with 95% interval", ylim=(None, 1))
    axes.set_xticks(games, [str(mark) for mark in games], fontsize=7)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def chosen_attributes(game: AttributeGame, episodes: Episodes, named: Indices, rewards: Floats) -> Figure:
    """A column for each listener, and a row for an early, a middle and a late game with it."""
    numbers = sorted({min(number, len(named)) for number in SHOWN_GAMES})
    names, pictures = game.images.attribute_names, game.images.pictures
    figure = Figure((3.6 * named.shape[1], 2.3 * len(numbers)), layout="constrained")
    grid = figure.subplots(len(numbers), named.shape[1], squeeze=False)
    for row, number in zip(grid, numbers, strict=True):
        clearest = np.abs(game.differences(episodes, number - 1)).argmax(-1)
        row[0].set_ylabel(f"game {number}")
        for episode, axes in enumerate(row):
            at = number - 1, episode
            axes.imshow(
                np.hstack(
                    [pictures[image[at]].open(TILE) for image in (episodes.target, episodes.confounder)]
                )
            )
            axes.set_xticks([TILE / 2, 1.5 * TILE], ["target", "confounder"], fontsize=7)
            axes.set_yticks([])
            caption = f"most discriminative: {names[clearest[episode]]}\n"
            caption += f"chosen: {names[named[at]]} ({rewards[at]:+.0f})"
            axes.set_title(caption, fontsize=8, loc="left", parse_math=False)
    return figure
