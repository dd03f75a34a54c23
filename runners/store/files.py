"""Writing and locking that lose nothing: not to a crash, and not a file of the user's."""

import glob
import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from refpop.common.errors import InputError

TOKEN_BYTES = 6


def write_atomically(path: Path, content: bytes) -> None:
    """A crash or a full disk leaves the old file as it was. The next write clears up after a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale in path.parent.glob(f".{glob.escape(path.name)}.refpop-{'[0-9a-f]' * 2 * TOKEN_BYTES}.partial"):
        stale.unlink(missing_ok=True)
    partial = path.with_name(f".{path.name}.refpop-{secrets.token_hex(TOKEN_BYTES)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    partial.replace(path)


def lock_of(folder: Path) -> FileLock:
    """Locking empties its file, and ours is always empty. So one that holds something is passed over."""
    paths = (folder / (f".lock-{number}" if number > 1 else ".lock") for number in itertools.count(1))
    return FileLock(next(path for path in paths if _is_blank(path)))


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # A moment's patience, for the workers of a study that was just killed.
        lock = lock_of(folder).acquire(timeout=0.5)
    except Timeout:
        raise InputError(f"--out: another run is using '{folder}'; name a new folder") from None
    with lock:
        yield


def _is_blank(path: Path) -> bool:
    try:
        return not (path.is_symlink() or path.is_dir() or path.stat().st_size)
    except FileNotFoundError:
        return True
