"""Progress bars and messages. Users' names go through `Text`, so they are never read as markup."""

import shlex
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from refpop.agents.hardware import Hardware
from refpop.datasets.imageset import SPLITS, ImageSet

T = TypeVar("T")
MAX_NAMED_FILES = 20


class Terminal:
    def __init__(self) -> None:
        self.console = Console(highlight=False)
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

    def introduce(self, images: ImageSet, hardware: Hardware) -> None:
        self._name_files([f"Skipped {name}: {fault}" for name, fault in images.skipped_files.items()])
        self._name_files(
            [f"Left out {name}: a copy of {kept}" for name, kept in images.duplicate_files.items()]
        )
        kind = "drawn scenes" if images.drawn else "images"
        sizes = ", ".join(f"{len(images.splits[split])} {split}" for split in SPLITS)
        self.say(
            f"{len(images)} {kind} in {len(images.class_names)} classes "
            f"({sizes}), on {hardware.device} in {'bf16' if hardware.bf16 else 'fp32'}"
        )

    def point_to(self, folder: Path) -> None:
        self.say(f"Run folder: {folder}")
        self.say(f"TensorBoard: tensorboard --logdir {shlex.quote(str(folder))}")

    def _name_files(self, lines: list[str]) -> None:
        for line in lines[:MAX_NAMED_FILES]:
            self.say(line)
        if len(lines) > MAX_NAMED_FILES:
            self.say(f"... and {len(lines) - MAX_NAMED_FILES} more, all listed in results.json")


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
