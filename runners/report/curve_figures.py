"""Learning curves, sized and styled for a paper."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refpop.metrics import estimate
from refpop.runners.report.figures import short

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLES = [(colour, dashes) for dashes in ("-", "--", ":", "-.") for colour in COLOURS]
PRINT: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "text.parse_math": False,
}
PAGE_WIDTH, MOST_PANELS = 6.9, 24
Curve = Mapping[int, float]


def learning_curves(
    panels: Mapping[str, Mapping[str, Sequence[Curve]]],
    label: str = "validation accuracy",
    across: str = "training step",
    lowest: float = 0,
) -> Figure:
    """A panel for each title, and in it for each name the mean of its curves with a 95% band."""
    shown = dict(itertools.islice(panels.items(), MOST_PANELS))
    names = list(dict.fromkeys(name for lines in shown.values() for name in lines))[: len(STYLES)]
    columns = min(3, len(shown))
    rows, handles = math.ceil(len(shown) / columns), {}
    with rc_context(PRINT):
        figure = Figure(
            (PAGE_WIDTH if columns > 1 else 4.6, 2.2 * rows + 0.3 + 0.06 * len(names)), layout="constrained"
        )
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
        for axes, (title, lines) in zip(grid.flat, shown.items(), strict=False):
            for name, style in zip(names, STYLES, strict=False):
                if name in lines:
                    handles[name] = _band(axes, lines[name], *style)
            axes.set(title=short(title, 40), xlabel=across)
            axes.grid(alpha=0.25)
        for axes in grid.flat[len(shown) :]:
            axes.set_axis_off()
        for axes in grid[:, 0]:
            axes.set_ylabel(label)
        low, high = grid[0, 0].get_ylim()
        grid[0, 0].set_ylim(max(lowest, low), min(1, high))
        legend = figure.legend(
            handles.values(), ["."] * len(handles), loc="outside lower center", ncols=2 + (columns > 1)
        )
        # Set afterwards, because a legend drops labels that start with an underscore.
        for text, name in zip(legend.get_texts(), handles, strict=True):
            text.set_text(short(name, 36))
    return figure


def _band(axes: Axes, curves: Sequence[Curve], colour: str, dashes: str) -> Any:
    steps = sorted({step for curve in curves for step in curve})
    # Runs measured in epochs end at slightly different steps, so only steps that all reached are drawn.
    steps = [step for step in steps if all(step in curve for curve in curves)] or steps
    estimates = [estimate([curve[step] for curve in curves if step in curve]) for step in steps]
    low, high = ([each.mean + sign * (each.margin or 0) for each in estimates] for sign in (-1, 1))
    axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    marker = "o" if len(steps) == 1 else None
    return axes.plot(steps, [each.mean for each in estimates], color=colour, linestyle=dashes, marker=marker)[
        0
    ]


def newcomer_curves(results: Mapping[str, Any]) -> Figure:
    lines = {name.replace("_", " "): [results[name]["curve"]] for name in ("with_population", "from_scratch")}
    figure = learning_curves({f"A new {results['encoder']} {results['role']}": lines})
    axes = figure.axes[0]
    axes.set_ylim(top=max(axes.get_ylim()[1], results["threshold"] + 0.03))
    axes.axhline(results["threshold"], color="grey", linestyle=":", linewidth=1)
    axes.annotate(
        "threshold",
        (1, results["threshold"]),
        xycoords=("axes fraction", "data"),
        ha="right",
        va="top",
        size=7,
    )
    return figure
