"""Progress bars and messages. Users' names go through `Text`, so they are never read as markup."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from refpop.common.hardware import Hardware
from refpop.datasets.imageset import SPLITS, ImageSet
from refpop.runners.interrupts import stop_if_asked
from refpop.runners.report.screen import forgiving
from refpop.runners.report.text import printable

T = TypeVar("T")
MAX_NAMED_FILES = 20


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(file=forgiving(sys.stdout), highlight=False, emoji=False, quiet=quiet)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        self._bars = Progress(*columns, TimeRemainingColumn(), console=self.console, transient=True)

    def say(self, line: str) -> None:
        self.console.print(Text(printable(line)), soft_wrap=True)

    def track(self, items: Iterable[T], total: int, stage: str) -> Iterator[T]:
        """A bar while the stage runs. A slow one leaves a line behind, which log files keep too."""
        began = time.perf_counter()
        task = self._bars.add_task(stage, total=total)
        if self.console.is_terminal and not self.console.quiet:
            self._bars.start()
        try:
            for item in items:
                stop_if_asked()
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

    def name_left_out(self, images: ImageSet) -> None:
        """How the data was read, and which files were passed over."""
        for line in images.account:
            self.say(line)
        self._name_files([f"Skipped {name}: {fault}" for name, fault in images.skipped_files.items()])
        self._name_files(
            [f"Left out {name}: a copy of {kept}" for name, kept in images.duplicate_files.items()]
        )

    def describe(self, images: ImageSet, ending: str = "") -> None:
        self.name_left_out(images)
        kind = "drawn scenes" if images.drawn else "rows of features" if images.arrays else "images"
        classes = f"in {len(images.class_names)} classes" if images.labelled else "with no classes"
        sizes = ", ".join(f"{len(images.splits[split])} {split}" for split in SPLITS)
        self.say(f"{len(images)} {kind} {classes} ({sizes}){ending}")

    def introduce(self, images: ImageSet, hardware: Hardware) -> None:
        self.describe(images, f", on {hardware.device} in {'bf16' if hardware.bf16 else 'fp32'}")
        if images.arrays:
            self.say("The features stand in for every agent's encoder")

    def point_to(self, folder: Path) -> None:
        self.say(f"Run folder: {folder}")
        self.say(f"TensorBoard: tensorboard --logdir {shlex.quote(str(folder))}")

    def _name_files(self, lines: list[str]) -> None:
        for line in lines[:MAX_NAMED_FILES]:
            self.say(line)
        if len(lines) > MAX_NAMED_FILES:
            self.say(f"... and {len(lines) - MAX_NAMED_FILES} more, which a run lists in its results.json")
