"""One game as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from refpop.common.errors import InputError, suggest
from refpop.datasets.imageset import Picture
from refpop.datasets.sight import Pixels

TILE, GAP, CAPTION = 96, 8, 24
MAX_SHOWN = 12
RENDER_MODES, RENDER_FPS = ["human", "rgb_array", "ansi"], 2
RIGHT, WRONG = (0, 150, 70), (215, 30, 30)


def draw_game(candidates: Sequence[Picture], target: int, caption: str, choice: int | None) -> Pixels:
    """The target, then the candidates. The choice is framed green if right and red if wrong.

    Of very many candidates only some are shown, always with the target and the choice.
    """
    by_interest = sorted(range(len(candidates)), key=lambda position: position not in (target, choice))
    shown = sorted(by_interest[:MAX_SHOWN])
    pitch = TILE + GAP
    canvas = Image.new("RGB", (pitch * (len(shown) + 1) + 4 * GAP, TILE + 2 * CAPTION), "white")
    pen = ImageDraw.Draw(canvas)
    pen.text((GAP, 4), caption.replace(" ", "  "), "black", ImageFont.load_default(14))
    tiles = [(GAP, target, "target")]
    tiles += [(4 * GAP + pitch * column, position, str(position)) for column, position in enumerate(shown, 1)]
    for left, position, label in tiles:
        canvas.paste(candidates[position].open(TILE), (left, CAPTION))
        if label == str(choice):
            right = choice == target
            frame = (left - 3, CAPTION - 3, left + TILE + 2, CAPTION + TILE + 2)
            pen.rectangle(frame, outline=RIGHT if right else WRONG, width=4)
            label += ": right" if right else ": wrong"
        pen.text((left + TILE // 2, CAPTION + TILE + 4), label, "dimgrey", ImageFont.load_default(12), "ma")
    return np.array(canvas)


def render_game(
    mode: str, candidates: Sequence[Picture], target: int, caption: str, choice: int | None
) -> Any:
    """As text in `ansi` mode, and otherwise as a picture."""
    if mode != "ansi":
        return draw_game(candidates, target, caption, choice)
    lines = (
        f"  {i}: {picture.name!r}" + " <- target" * (i == target) + " <- choice" * (i == choice)
        for i, picture in enumerate(candidates)
    )
    return "\n".join([caption, *lines])


def check_render_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in RENDER_MODES:
        raise InputError(f"render_mode: '{mode}' is unknown; {suggest(mode, RENDER_MODES)}")
    return mode


def present(mode: str, frames: Sequence[Any]) -> Any:
    """Join the renderings of several games, and in `human` mode put them in a window."""
    if mode == "ansi":
        return "\n".join(frames)
    picture = np.concatenate(frames)
    if mode == "rgb_array":
        return picture
    from matplotlib import pyplot  # starts a GUI toolkit, so only when a window is wanted

    figure = pyplot.figure("refpop", (picture.shape[1] / 100, picture.shape[0] / 100), clear=True)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(picture)
    axes.set_axis_off()
    if figure.canvas.required_interactive_framework:
        pyplot.pause(1 / RENDER_FPS)
    return None
