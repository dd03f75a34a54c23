"""The run folder: where its files are, and who may write to it."""

import itertools
import json
import os
import re
import reprlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from refpop.common.cache import hash_file
from refpop.common.errors import InputError
from refpop.common.versions import versions
from refpop.runners.config.reading import differences, dump_config, load_config, validate, with_values
from refpop.runners.config.schema import Config, Setting
from refpop.runners.store.files import hold as hold
from refpop.runners.store.files import lock_of
from refpop.runners.store.files import write_atomically as write_atomically
from refpop.runners.store.migrations import FORMAT, REDEFINED_SINCE_FORMAT_1, format_of

if TYPE_CHECKING:
    from refpop.datasets.imageset import ImageSet

S = TypeVar("S", bound=Setting)
RUNS = Path("runs")
# A run may move between machines. Whether the images are the same is checked by their content.
FREE_TO_CHANGE = ("device", "data.path")
LENGTH = ("train.steps", "train.epochs")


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
            with lock_of(self.store):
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
        if isinstance(config, Config) and isinstance(saved, Config):
            from refpop.runners.config.sources import settled  # which imports this module

            config = cast(S, settled(config, saved))
        as_saved: tuple[str, ...] = ()
        if isinstance(config, Config) and isinstance(saved, Config) and format_of(self.path) == 1:
            as_saved = REDEFINED_SINCE_FORMAT_1 * (config.test_distractors == saved.test_distractors)
        kept, extending = {}, self._extending(saved, config)
        for key, old, new in differences(saved.model_dump(), config.model_dump()):
            if key in as_saved:
                kept[key] = old
            elif key not in FREE_TO_CHANGE and key not in extending:
                remedy = (
                    "a run can only be made longer" if key in LENGTH else "restore it, or start a new run"
                )
                old, new = reprlib.repr(old), reprlib.repr(new)
                raise InputError(f"--resume: {key} was {old} and is now {new}; {remedy}")
        if not kept:
            return config
        return validate(type(config), dict(with_values(config.model_dump(), kept)))

    def _extending(self, saved: Setting, config: Setting) -> set[str]:
        """The changed keys that only let training go on for longer."""
        changes = {key: values for key, *values in differences(saved.model_dump(), config.model_dump())}
        (steps, more), (epochs, _) = (changes.get(key, (None, None)) for key in LENGTH)
        if epochs and more and not steps and self.results.exists():
            results = read_json(self.results)
            changes["train.steps"] = [results.get("planned_steps", results["steps"]), more]
        if any(
            None not in changes[key] and changes[key][1] > changes[key][0] for key in changes.keys() & LENGTH
        ):
            return {*LENGTH, "train.patience"}
        old, new = changes.get("train.patience", (None, None))
        return {"train.patience"} if old and (new is None or new > old) else set()

    @contextmanager
    def claim(
        self, config: Setting, resume: bool, images: "ImageSet", notes: Mapping[str, Any] | None = None
    ) -> Iterator[None]:
        """Hold the folder for one process. The images must be those that it was started with.

        `notes` go into a new run's manifest.
        """
        from refpop.datasets.records import change, matches, record  # these import NumPy
        from refpop.runners.store.earlier import set_aside

        with hold(self.path):
            self.check(config, resume)
            if not self.manifest.exists():
                write_json(self.manifest, {"versions": versions(), **record(images), **(notes or {})})
            elif not matches(images, recorded := read_json(self.manifest)):
                raise InputError(
                    f"data: '{self.path}' was begun on other images ({change(images, recorded)})"
                )
            if self.results.exists() and self._extending(load_config(type(config), self.config), config):
                set_aside(self)
            if not self.results.exists():
                write_atomically(self.config, dump_config(config).encode())
            yield


def read_history(folder: RunFolder) -> list[dict[str, Any]]:
    # A crash can leave half a line after the last newline.
    lines = folder.history.read_bytes().split(b"\n")[:-1] if folder.history.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError:
        raise InputError(
            f"'{folder.history}' is damaged; restore it, or delete it and lose its curves"
        ) from None


def merge_last_records(folder: RunFolder) -> None:
    """A step that a callback stopped at is logged, and then validated. The history keeps one line for it."""
    records = read_history(folder)
    if len(records) > 1 and records[-2]["step"] == records[-1]["step"]:
        *records, logged, validated = records
        records.append(validated | {"points": validated["points"] | logged["points"]})
        write_atomically(folder.history, "".join(json.dumps(record) + "\n" for record in records).encode())


def read_curve(folder: RunFolder, tag: str) -> dict[int, float]:
    return {
        record["step"]: record["points"][tag] for record in read_history(folder) if tag in record["points"]
    }
