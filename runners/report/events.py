"""TensorBoard's event file, written without a thread, so that a full disk is an ordinary error."""

import io
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import FileWriter, SummaryWriter

from refpop.common.disk import writing
from refpop.runners.store.folder import RunFolder

SUFFIX = ".refpop"


def fresh_writer(folder: RunFolder) -> SummaryWriter:
    """Events start anew with each start of a run, so that a resumed one never shows a step twice."""
    for events in filter(_is_ours, folder.path.glob("events.out.tfevents.*")):
        events.unlink()
    writer = _Writer(str(folder.path))
    writer.add_text("config", textwrap.indent(folder.config.read_text(encoding="utf-8"), "    "))
    return writer


def add_png(writer: SummaryWriter, tag: str, png: bytes, step: int) -> None:
    """As it is, where `add_image` would have it decoded and compressed again."""
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
    file: Any = writer.file_writer
    file.add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)


def _is_ours(events: Path) -> bool:
    """A callback may write events here too. Those of refpop 0.1 are known by opening with the config."""
    with events.open("rb") as file:
        opening = file.read(300)
    return events.suffix == SUFFIX or (b"config/text_summary" in opening and b"    seed: " in opening)


class _Writer(SummaryWriter):
    file_writer: Any
    all_writers: Any

    def _get_file_writer(self) -> Any:
        if self.file_writer is None:
            self.file_writer = _File(Path(self.log_dir))
            self.all_writers = {self.log_dir: self.file_writer}
        return self.file_writer


class _File(FileWriter):
    def __init__(self, folder: Path) -> None:
        self.event_writer = _Events(folder / f"events.out.tfevents.{time.time():.6f}{SUFFIX}")
        self.add_event(Event(file_version="brain.Event:2"))


class _Events:
    def __init__(self, path: Path) -> None:
        self.path, self._records = path, RecordWriter(path.open("xb"))

    def get_logdir(self) -> str:
        return str(self.path.parent)

    def add_event(self, event: Any) -> None:
        with writing(self.path):
            self._records.write(event.SerializeToString())
            self._records.flush()

    def flush(self) -> None:
        """Each event is flushed as it comes."""

    def close(self) -> None:
        with suppress(OSError):  # `add_event` has reported it
            self._records.close()
