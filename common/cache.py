"""A disk cache whose entries are folders, named by a hash of everything that went into them."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock
from platformdirs import user_cache_path

from refpop.common.disk import writing
from refpop.common.errors import InputError
from refpop.common.versions import code_key

# The first file of an entry says that it is ours, and the last that it is whole.
MARK, CHECKSUMS = ".refpop", "checksums.json"
Kind = Literal[
    "images",
    "backbones",
    "pixels",
    "activations",
    "pooled",
    "encoders",
    "encodings",
    "arrays",
    "scalings",
    "tables",
]
KINDS = get_args(Kind)
# The source that can affect an entry. Editing a sender or a report trains no encoder again.
READING = ("common/", "datasets/")
_ENCODING = ("agents/encoders/", "agents/layers.py", "agents/perception.py", "runners/config/encoders.py")
SEEING = (*READING, "metrics/", *_ENCODING)
SOURCES = dict.fromkeys(KINDS, SEEING) | {"images": READING}
_HASH = re.compile("[0-9a-f]{32}")


def hash_of(*parts: object) -> str:
    """A stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def cache_root() -> Path:
    return Path(os.environ.get("REFPOP_CACHE") or user_cache_path("refpop")).expanduser()


def in_cache(kind: Kind, key: object) -> bool:
    """A quick guess, for planning work. Only `cached` checks that the entry is intact."""
    return (_entry(kind, key) / CHECKSUMS).is_file()


def _entry(kind: Kind, key: object) -> Path:
    return cache_root() / kind / hash_of(code_key(*SOURCES[kind]), key)


def cached(kind: Kind, key: object, build: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `build` fills unless an intact one is there.

    Processes that want the same entry take turns, so it is built once.
    """
    return filled(_entry(kind, key), build)


def filled(entry: Path, build: Callable[[Path], None]) -> Path:
    """As `cached`, for an entry whose name is known, as from another machine's cache."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if is_whole(entry):
            return entry
        if _is_ours(entry):
            _remove(entry)
        elif entry.is_file() or any(entry.glob("*")):
            raise InputError(f"'{entry}' is in the cache, and refpop did not write it; move it away")
        entry.mkdir(exist_ok=True)
        try:
            with writing(entry):
                (entry / MARK).touch()
                build(entry)
                (entry / CHECKSUMS).write_bytes(_checksums(entry))
        except BaseException:
            # On a full disk, what was written so far is the room that the user needs.
            shutil.rmtree(entry, ignore_errors=True)
            raise
    return entry


def is_whole(entry: Path) -> bool:
    record = entry / CHECKSUMS
    return record.is_file() and record.read_bytes() == _checksums(entry)


def cache_sizes() -> dict[str, int]:
    """Bytes by kind of entry."""
    return {kind: sum(_size(file) for entry in _entries(kind) for file in entry.glob("*")) for kind in KINDS}


def clear_cache() -> None:
    """Remove our entries, and nothing else that may be in that folder."""
    for entry in [entry for kind in KINDS for entry in _entries(kind)]:
        _remove(entry)
        if not _size(lock := entry.with_suffix(".lock")):
            lock.unlink(missing_ok=True)


def _entries(kind: str) -> list[Path]:
    return [entry for entry in cache_root().glob(f"{kind}/*") if _is_ours(entry)]


def _is_ours(entry: Path) -> bool:
    """Those of refpop 0.1 have no mark, and are known by a record of exactly their files."""
    if not _HASH.fullmatch(entry.name) or entry.is_symlink():
        return False
    try:
        if (entry / MARK).is_file():
            return True
        record = json.loads((entry / CHECKSUMS).read_bytes())
        files = {file.name for file in files_of(entry)}
        return bool(files) and record.keys() == files and all(map(_HASH.fullmatch, record.values()))
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def _remove(entry: Path) -> None:
    """The mark goes last, so that an entry whose removal is cut short is still known as ours."""
    for file in files_of(entry):
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    shutil.rmtree(entry)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:  # another run is rebuilding it
        return 0


def files_of(entry: Path) -> list[Path]:
    return sorted(
        path for path in entry.iterdir() if path.name != CHECKSUMS and not path.name.startswith(".")
    )


def _checksums(entry: Path) -> bytes:
    return json.dumps({path.name: hash_file(path) for path in files_of(entry)}).encode()
