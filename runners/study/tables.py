"""A study's figures as tables: means with 95% intervals over seeds, and differences from the control."""

from collections.abc import Mapping, Sequence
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
            return cell if cell == MISSING else "$" + figure.replace(PLUS_MINUS, r"\pm") + f"${space}{count}"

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


def tables(figures: Figures, metrics: Sequence[str], seeds: int, control: str | None) -> list[Table]:
    def column(condition: str, metric: str) -> dict[int, float]:
        return {seed: values[metric] for seed, values in figures[condition].items() if metric in values}

    def differences(condition: str, other: str, metric: str) -> list[float]:
        theirs = column(other, metric)
        return [value - theirs[seed] for seed, value in column(condition, metric).items() if seed in theirs]

    header = ["condition", *metrics]
    method = "one seed" if seeds == 1 else f"mean and 95% interval over {seeds} seeds"
    means = [[name, *(_cell(list(column(name, m).values()), seeds) for m in metrics)] for name in figures]
    made = [Table(f"{method.capitalize()}.", header, means)]
    if control is not None and (others := [name for name in figures if name != control]):
        rows = [
            [name, *(_cell(differences(name, control, m), seeds, "+") for m in metrics)] for name in others
        ]
        made.append(Table(f"Difference from {control}, paired by seed: {method}.", header, rows))
    return made


def _cell(values: Sequence[float], seeds: int, sign: str = "") -> str:
    """A figure that rests on fewer seeds than the study has says so."""
    if not values:
        return MISSING
    mean, margin, count = estimate(values)
    digits = 1 if max(map(abs, values)) >= 20 else 3
    interval = "" if margin is None else f" {PLUS_MINUS} {margin:.{digits}f}"
    return f"{mean:{sign}.{digits}f}{interval}" + (f" (n={count})" if count < seeds else "")
