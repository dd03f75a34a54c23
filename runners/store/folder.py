"""The run folder: where its files are, and who may write to it."""

import itertools
import json
import os
import re
import reprlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from refpop.common.cache import hash_file
from refpop.common.errors import InputError
from refpop.common.versions import versions
from refpop.runners.config.reading import differences, dump_config, load_config, validate, with_values
from refpop.runners.config.schema import Config, Setting
from refpop.runners.store.migrations import FORMAT, REDEFINED_SINCE_FORMAT_1, format_of

if TYPE_CHECKING:
    from refpop.datasets.imageset import ImageSet

S = TypeVar("S", bound=Setting)
RUNS = Path("runs")
# A run may move between machines. Whether the images are the same is checked by their content.
FREE_TO_CHANGE = ("device", "data.path")


def write_atomically(path: Path, content: bytes) -> None:
    """A crash or a full disk leaves the old file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False).encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        number = content["format"]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"'{path}' is missing; is this the folder of a run?") from None
    except (ValueError, TypeError, KeyError):
        again = f", or delete it and make it again with --resume --out {path.parent}"
        raise InputError(f"'{path}' is damaged; restore it{again * (path.name == 'results.json')}") from None
    if number not in range(1, FORMAT + 1):
        raise InputError(f"'{path}' has format {number}, not {FORMAT}; upgrade refpop to read it")
    return content


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # A moment's patience, for the workers of a study that was just killed.
        lock = FileLock(folder / ".lock").acquire(timeout=0.5)
    except Timeout:
        raise InputError(f"--out: another run is using '{folder}'; name a new folder") from None
    with lock:
        yield


@dataclass(frozen=True)
class RunFolder:
    path: Path
    store: Path | None = None  # where runs of one study keep a single copy of the files that they share

    @classmethod
    def choose(cls, out: Path | None, stem: str, resume: bool) -> "RunFolder":
        return cls(out.expanduser()) if out else cls.latest(stem) if resume else cls.fresh(stem)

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

    def keep(self, name: str, source: Path) -> None:
        """Copy weights in from the cache, so that the run does not need it."""
        target = self.weights(name)
        if self.store:
            stored = self.store / hash_file(source)
            self.store.mkdir(exist_ok=True)
            with FileLock(self.store / ".lock"):
                if not stored.exists():
                    write_atomically(stored, source.read_bytes())
            target.parent.mkdir(exist_ok=True)
            # Some file systems have no links, and a resumed run has the file already.
            with suppress(OSError):
                target.hardlink_to(stored)
        if not target.exists() or hash_file(target) != hash_file(source):
            write_atomically(target, source.read_bytes())

    def check(self, config: S, resume: bool) -> S:
        """Refuse to write over anything but an earlier part of this same run. Returns the config to go by."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out: '{self.path}' is a file; name a new folder")
        if resume and self.config.exists():
            return self._continued(config)
        # A run that was killed at its very start has only its manifest.
        begun = resume and format_of(self.path) is not None
        if any(not (begun and path == self.manifest) for path in self.path.glob("[!.]*")):
            hint = "add --resume to continue its run, or " if self.config.exists() else ""
            raise InputError(f"--out: '{self.path}' is not empty; {hint}name a new folder")
        return config

    def _continued(self, config: S) -> S:
        if not self.manifest.exists():
            raise InputError(f"--resume: '{self.path}' has no run.json, so it is not the folder of a run")
        saved = load_config(type(config), self.config)
        as_saved: tuple[str, ...] = ()
        if isinstance(config, Config) and isinstance(saved, Config) and format_of(self.path) == 1:
            as_saved = REDEFINED_SINCE_FORMAT_1 * (config.test_distractors == saved.test_distractors)
        kept = {}
        for key, old, new in differences(saved.model_dump(), config.model_dump()):
            if key in as_saved:
                kept[key] = old
            elif key not in FREE_TO_CHANGE and not _extends(key, old, new):
                old, new = reprlib.repr(old), reprlib.repr(new)
                raise InputError(
                    f"--resume: {key} was {old} and is now {new}; restore it, or start a new run"
                )
        if not kept:
            return config
        return validate(type(config), dict(with_values(config.model_dump(), kept)))

    @contextmanager
    def claim(self, config: Setting, resume: bool, images: "ImageSet") -> Iterator[None]:
        """Hold the folder for one process. The images must be those that it was started with."""
        from refpop.datasets.records import change, matches, record  # these import NumPy

        with hold(self.path):
            self.check(config, resume)
            if not self.manifest.exists():
                write_json(self.manifest, {"versions": versions(), **record(images)})
            elif not matches(images, recorded := read_json(self.manifest)):
                raise InputError(
                    f"data: '{self.path}' was begun on other images ({change(images, recorded)})"
                )
            if self.results.exists():
                before = load_config(type(config), self.config).model_dump()
                if any(_extends(*difference) for difference in differences(before, config.model_dump())):
                    self._set_aside_results()
            if not self.results.exists():
                write_atomically(self.config, dump_config(config).encode())
            yield

    def _set_aside_results(self) -> None:
        """Before a finished run is extended. With its encoders, the copy is a run of its own."""
        aside = next(
            path for n in itertools.count(1) if not (path := self.path / "earlier" / str(n)).exists()
        )
        for file in (
            self.config,
            self.manifest,
            self.history,
            self.checkpoint("best"),
            self.results,
            *self.path.glob("encoders/*"),
            *self.path.glob("figures/*"),
        ):
            if file.exists():
                write_atomically(aside / file.relative_to(self.path), file.read_bytes())
        self.results.unlink()


def _extends(key: str, old: Any, new: Any) -> bool:
    """Whether a changed key only lets training go on for longer."""
    if key == "train.patience":
        return old is not None and (new is None or new > old)
    return key in ("train.steps", "train.epochs") and None not in (old, new) and new > old


def read_history(folder: RunFolder) -> list[dict[str, Any]]:
    # A crash can leave half a line after the last newline.
    lines = folder.history.read_bytes().split(b"\n")[:-1] if folder.history.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError:
        raise InputError(
            f"'{folder.history}' is damaged; restore it, or delete it and lose its curves"
        ) from None


def read_curve(folder: RunFolder, tag: str) -> dict[int, float]:
    return {
        record["step"]: record["points"][tag] for record in read_history(folder) if tag in record["points"]
    }
