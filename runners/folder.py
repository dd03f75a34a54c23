"""The run folder: where its files are, and who may write to it."""

import itertools
import json
import os
import re
import reprlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from refpop.datasets.errors import InputError
from refpop.runners.config import differences, dump_config, load_config
from refpop.runners.schema import Setting

if TYPE_CHECKING:
    from refpop.datasets.imageset import ImageSet

FORMAT = 1
RUNS = Path("runs")
# A run may move between machines. Whether the images are the same is checked by their content.
FREE_TO_CHANGE = ("device", "data.path")


def write_atomically(path: Path, content: bytes) -> None:
    """A crash or a full disk leaves the old file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False).encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        raise InputError(f"'{path}' is missing or damaged; is this the folder of a run?") from None
    if content.get("format") != FORMAT:
        raise InputError(
            f"'{path}' has format {content.get('format')}, not {FORMAT}; upgrade refpop to read it"
        )
    return content


def describe_images(images: "ImageSet") -> dict[str, Any]:
    classes = [images.class_names[label] for label in images.training_classes]
    return {"fingerprint": images.fingerprint, "images": len(images), "training_classes": classes}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def fresh(cls, stem: str) -> "RunFolder":
        """A name under runs/ that is not in use."""
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        paths = (RUNS / (f"{name}-{attempt}" if attempt else name) for attempt in itertools.count())
        return cls(next(path for path in paths if not path.exists()))

    @classmethod
    def latest(cls, stem: str) -> "RunFolder":
        """The newest unfinished run that `fresh` named."""
        named = re.compile(re.escape(stem) + r"-\d{8}-\d{6}-[-\d]+")
        runs = [cls(path) for path in sorted(RUNS.glob("*")) if named.fullmatch(path.name)]
        stopped = [run for run in runs if not run.results.exists()]
        if not stopped:
            raise InputError(f"--resume: found no stopped run of '{stem}' under {RUNS}/; name one with --out")
        return stopped[-1]

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def manifest(self) -> Path:
        return self.path / "run.json"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.safetensors"

    def weights(self, name: str) -> Path:
        return self.path / "encoders" / f"{name}.safetensors"

    def check(self, config: Setting, resume: bool) -> None:
        """Refuse to write over anything but an earlier part of this same run."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out: '{self.path}' is a file; name a new folder")
        if resume and self.config.exists():
            for key, old, new in differences(
                load_config(type(config), self.config).model_dump(), config.model_dump()
            ):
                if key not in FREE_TO_CHANGE:
                    old, new = reprlib.repr(old), reprlib.repr(new)
                    raise InputError(
                        f"--resume: {key} was {old} and is now {new}; restore it, or start a new run"
                    )
        elif any(not path.name.startswith(".") for path in self.path.glob("*")):
            hint = "add --resume to continue its run, or " if self.config.exists() else ""
            raise InputError(f"--out: '{self.path}' is not empty; {hint}name a new folder")

    @contextmanager
    def claim(self, config: Setting, resume: bool, facts: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for one process. `facts` describe the images, and must not change."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"--out: another run is using '{self.path}'; name a new folder") from None
        with lock:
            self.check(config, resume)
            if self.manifest.exists():
                self.check_images(facts)
            write_atomically(self.config, dump_config(config).encode())
            write_json(self.manifest, facts)
            yield

    def check_images(self, facts: dict[str, Any]) -> None:
        before = read_json(self.manifest)
        if before["fingerprint"] != facts["fingerprint"]:
            raise InputError(
                f"data: the images or their labels differ from those that '{self.path}' was trained on "
                f"({before['images']} images then, {facts['images']} now); restore them, or start a new run"
            )
