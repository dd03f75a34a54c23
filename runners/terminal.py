"""Progress bars and the closing tables. Users' names go through `Text`, so they are never read as markup."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

T = TypeVar("T")
MAX_TABLE_AGENTS = 10
MAX_NAMED_FILES = 20


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(quiet=quiet, highlight=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        self._bars = Progress(*columns, TimeRemainingColumn(), console=self.console, transient=True)

    def say(self, line: str) -> None:
        self.console.print(Text(_printable(line)), soft_wrap=True)

    def track(self, items: Iterable[T], total: int, stage: str) -> Iterator[T]:
        """A bar while the stage runs. A slow one leaves a line behind, which log files keep too."""
        began = time.perf_counter()
        task = self._bars.add_task(stage, total=total)
        if self.console.is_terminal:
            self._bars.start()
        try:
            for item in items:
                yield item
                self._bars.advance(task)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self.close()
        if (seconds := time.perf_counter() - began) >= 1:
            self.say(f"{stage}: {total}/{total} in {seconds:.0f} s")

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def name_files(self, lines: list[str]) -> None:
        for line in lines[:MAX_NAMED_FILES]:
            self.say(line)
        if len(lines) > MAX_NAMED_FILES:
            self.say(f"... and {len(lines) - MAX_NAMED_FILES} more, all listed in results.json")

    def summarise(self, results: dict[str, Any], folder: Path) -> None:
        encoders, test = results["encoders"], results["test"]
        # A large population is shown by kind of encoder.
        crowded = len(encoders) > MAX_TABLE_AGENTS
        label = {name: report["type"] if crowded else name for name, report in encoders.items()}
        kinds, cells = defaultdict(list), defaultdict(list)
        for name, report in encoders.items():
            kinds[label[name]].append(report)
        for pair in test["pairs"]:
            cells[label[pair["sender"]], label[pair["receiver"]]].append(pair["accuracy"])

        table = Table("agent", "encoder", "classifies", "concept AUC", title="Encoders, on held-out images")
        for name, reports in kinds.items():
            figures = (_mean([report[key] for report in reports]) for key in ("accuracy", "concept_auc"))
            table.add_row(Text(name), reports[0]["type"], *figures)
        self.console.print(table)

        senders, receivers = (
            [name for name in kinds if any(pair[i] == name for pair in cells)] for i in (0, 1)
        )
        table = Table("sender \\ receiver", title=f"Test accuracy at step {results['best_step']}")
        for receiver in receivers:
            table.add_column(Text(receiver), justify="right", overflow="fold")
        for sender in senders:
            table.add_row(Text(sender), *(_mean(cells.get((sender, receiver), [])) for receiver in receivers))
        self.console.print(table)
        worst = min(pair["accuracy"] for pair in test["pairs"])
        self.say(
            f"Mean {test['accuracy']:.3f}, worst pair {worst:.3f}, "
            f"shuffled messages {test['controls']['shuffled_messages']:.3f}, chance {results['chance']:.3f}"
        )
        self.say(f"Run folder: {folder}")
        self.say(f"TensorBoard: tensorboard --logdir {shlex.quote(str(folder))}")


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):.3f}" if known else "-"


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
