"""A study's figures as tables: means with 95% intervals over seeds, and differences from the control."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from refpop.metrics import estimate
from refpop.runners.report.text import as_csv, latex, markdown

Figures = Mapping[str, Mapping[int, Mapping[str, float]]]  # by condition, seed and metric
PLUS_MINUS, MISSING = "±", "n/a"


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # a name, then figures

    def as_markdown(self) -> str:
        rows = [map(markdown, self.header), ["---", *["---:"] * (len(self.header) - 1)]]
        rows += [[markdown(name), *cells] for name, *cells in self.rows]
        return f"{markdown(self.caption)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def as_latex(self) -> str:
        def number(cell: str) -> str:
            figure, space, count = cell.partition(" (")
            return (
                cell if figure == MISSING else "$" + figure.replace(PLUS_MINUS, r"\pm") + f"${space}{count}"
            )

        rows = [" & ".join([latex(name), *map(number, cells)]) + r" \\" for name, *cells in self.rows]
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{latex(self.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule"]
        lines += [" & ".join(map(latex, self.header)) + r" \\", r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def long_csv(figures: Figures) -> bytes:
    rows = [
        (condition, seed, metric, value)
        for condition, seeds in figures.items()
        for seed, metrics in seeds.items()
        for metric, value in metrics.items()
    ]
    return as_csv([("condition", "seed", "metric", "value"), *rows])


def tables(
    figures: Figures,
    metrics: Sequence[str],
    seeds: int,
    control: str | None,
    games: Mapping[str, object] | None = None,
) -> list[Table]:
    """`games` has a value for each condition, equal for those that were tested on the same games."""
    games = games or dict.fromkeys(figures)

    def column(condition: str, metric: str) -> dict[int, float]:
        return {seed: values[metric] for seed, values in figures[condition].items() if metric in values}

    def missed(condition: str, metric: str) -> int:
        """A mean over just the seeds that reached a threshold would flatter."""
        reached = column(condition, metric.removesuffix("_steps") + "_reached")
        return sum(not value for value in reached.values()) if metric.endswith("_steps") else 0

    def mean(condition: str, metric: str) -> str:
        if never := missed(condition, metric):
            return f"{MISSING} ({never} of {len(figures[condition])} never)"
        return _cell(list(column(condition, metric).values()), seeds)

    def difference(condition: str, other: str, metric: str) -> str:
        ours, theirs = column(condition, metric), column(other, metric)
        if missed(condition, metric) or missed(other, metric):
            return MISSING
        return _cell([value - theirs[seed] for seed, value in ours.items() if seed in theirs], seeds, "+")

    alike = len(set(games.values())) == 1
    shown = list(metrics if alike else dict.fromkeys([*metrics, "chance"]))
    header = ["condition", *shown]
    method = "one seed" if seeds == 1 else f"mean and 95% interval over {seeds} seeds"
    caption = " ".join([f"{method.capitalize()}.", *_remarks(figures, metrics, alike)])
    made = [Table(caption, header, [[name, *(mean(name, metric) for metric in shown)] for name in figures])]
    if control is None:
        return made
    captions = {
        True: f"Difference from {control}, paired by seed: {method}.",
        False: f"Difference from {control} on other test games, so not like for like: {method}.",
    }
    for same, caption in captions.items():
        others = [name for name in figures if name != control and (games[name] == games[control]) == same]
        if rows := [[name, *(difference(name, control, metric) for metric in shown)] for name in others]:
            made.append(Table(caption, header, rows))
    return made


def _remarks(figures: Figures, metrics: Sequence[str], alike: bool) -> Iterator[str]:
    """What a reader must know before comparing rows."""
    chances = {
        values["chance"] for seeds in figures.values() for values in seeds.values() if "chance" in values
    }
    if not alike:
        yield "The conditions were tested on different games: read each beside its own chance level."
    elif len(chances) == 1:
        yield f"Chance is {chances.pop():.3f}."
    first: dict[str, str] = {}
    for name, seeds in figures.items():
        if seeds and (twin := first.setdefault(repr(seeds), name)) != name:
            yield f"Every figure of {name} equals that of {twin}: what sets them apart had no effect."
    cut = [
        name for name, seeds in figures.items() if any("unconnected_pairs" in each for each in seeds.values())
    ]
    if cut and {"test_accuracy", "never_met_accuracy", "worst_pair_accuracy"} & set(metrics):
        yield f"In {', '.join(cut)}, some pairs are joined by no chain of games, and can only win by luck."


def _cell(values: Sequence[float], seeds: int, sign: str = "") -> str:
    """A figure that rests on fewer seeds than the study has says so."""
    if not values:
        return MISSING
    mean, margin, count = estimate(values)
    digits = 1 if max(map(abs, values)) >= 20 else 3
    interval = "" if margin is None else f" {PLUS_MINUS} {margin:.{digits}f}"
    return f"{mean:{sign}.{digits}f}{interval}" + (f" (n={count})" if count < seeds else "")
