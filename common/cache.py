"""A disk cache whose entries are folders, named by a hash of everything that went into them."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock
from platformdirs import user_cache_path

# Raise this when a change to the code alters what an entry would hold.
CACHE_FORMAT = 2
CHECKSUMS = "checksums.json"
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


def hash_of(*parts: object) -> str:
    """A stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def cache_root() -> Path:
    return Path(os.environ.get("REFPOP_CACHE") or user_cache_path("refpop")).expanduser()


def cached(kind: Kind, key: object, build: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `build` fills unless an intact one is there.

    Processes that want the same entry take turns, so it is built once.
    """
    entry = cache_root() / kind / hash_of(CACHE_FORMAT, key)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        # Written last, so an entry that was cut short counts as damaged.
        record = entry / CHECKSUMS
        if not (record.is_file() and record.read_bytes() == _checksums(entry)):
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            try:
                build(entry)
            except BaseException:
                # On a full disk, what was written so far is the room that the user needs.
                shutil.rmtree(entry, ignore_errors=True)
                raise
            record.write_bytes(_checksums(entry))
    return entry


def cache_sizes() -> dict[str, int]:
    """Bytes by kind of entry."""
    return {kind: sum(map(_size, cache_root().glob(f"{kind}/*/*"))) for kind in KINDS}


def clear_cache() -> None:
    """Remove our entries, and nothing else that may be in that folder."""
    for kind in KINDS:
        for lock in list(cache_root().glob(f"{kind}/{'[0-9a-f]' * 32}.lock")):
            lock.unlink(missing_ok=True)
        for entry in list(cache_root().glob(f"{kind}/{'[0-9a-f]' * 32}")):
            shutil.rmtree(entry)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:  # another run is rebuilding it
        return 0


def _checksums(entry: Path) -> bytes:
    files = sorted(
        path for path in entry.iterdir() if path.name != CHECKSUMS and not path.name.startswith(".")
    )
    return json.dumps({path.name: hash_file(path) for path in files}).encode()
