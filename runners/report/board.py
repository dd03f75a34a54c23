"""A run's history, and TensorBoard as a view of it."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from refpop.common.disk import writing
from refpop.datasets.sight import Pixels
from refpop.envs.pairing import Pair
from refpop.runners.report.events import add_png, fresh_writer
from refpop.runners.report.figures import as_file, heat_map
from refpop.runners.store.folder import RunFolder, read_history, write_atomically


class Board:
    def __init__(
        self, folder: RunFolder, names: Sequence[str], chance: float, steps_done: int, pictures: bool = True
    ) -> None:
        """Forgets whatever came after `steps_done`, and shows the rest again."""
        self.names, self.chance, self.pictures = names, chance, pictures
        records = [record for record in read_history(folder) if record["step"] <= steps_done]
        write_atomically(folder.history, "".join(json.dumps(record) + "\n" for record in records).encode())
        self._history = folder.history.open("ab")
        self.writer = fresh_writer(folder)
        for record in records:
            self._show(record)

    def log(self, step: int, points: Mapping[str, float], validation: Mapping[Pair, float]) -> None:
        pairs = [[*pair, accuracy] for pair, accuracy in validation.items()]
        record = {"step": step, "time": time.time(), "points": points, "validation": pairs}
        with writing(Path(self._history.name)):
            self._history.write(json.dumps(record).encode() + b"\n")
            self._history.flush()
        self._show(record)

    def picture(self, tag: str, pixels: Pixels, step: int) -> None:
        self.writer.add_image(tag, pixels, step, dataformats="HWC")

    def png(self, tag: str, content: bytes, step: int) -> None:
        add_png(self.writer, tag, content, step)

    def cross_play(
        self, split: str, accuracies: Mapping[Pair, float], step: int, never_met: Collection[Pair] = ()
    ) -> None:
        title = f"{split.capitalize()} accuracy at step {step}"
        figure = heat_map(accuracies, self.names, self.chance, title, never_met)
        self.png(f"cross_play/{split}", as_file(figure), step)

    def close(self) -> None:
        self.writer.close()
        with suppress(OSError):  # `log` has reported it
            self._history.close()

    def _show(self, record: dict[str, Any]) -> None:
        for tag, value in record["points"].items():
            self.writer.add_scalar(tag, value, record["step"], record["time"])
        if record["validation"] and self.pictures:
            accuracies = {(sender, receiver): accuracy for sender, receiver, accuracy in record["validation"]}
            self.cross_play("validation", accuracies, record["step"])
