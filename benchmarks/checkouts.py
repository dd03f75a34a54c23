"""Run any checkout of refpop in a process of its own, from an empty cache."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

OURS = Path(__file__).resolve().parent.parent
COMMAND = "-c", "from refpop.runners.cli import main; main()"


class Scratch:
    """A folder to work in, where `refpop` is the given checkout, whatever that one's folder is called."""

    def __init__(self, checkout: Path, path: Path) -> None:
        self.checkout, self.path, self.out = checkout, path, path / "out"
        (path / "code").mkdir()
        (path / "code" / "refpop").symlink_to(checkout, target_is_directory=True)
        variables = {"PYTHONPATH": str(path / "code"), "REFPOP_CACHE": str(path / "cache")}
        self._where: dict[str, Any] = {"cwd": path, "env": os.environ | variables}

    def python(self, *words: object) -> str:
        """What it prints."""
        done = subprocess.run(
            [sys.executable, *map(str, words)], capture_output=True, text=True, **self._where
        )
        if done.returncode:
            sys.exit(f"{self.checkout} failed at {words}:\n{done.stderr}")
        return done.stdout

    def seconds(self, *words: object) -> float:
        """Of a whole refpop command."""
        began = time.perf_counter()
        self.python(*COMMAND, *words, "--out", self.out)
        return time.perf_counter() - began

    @contextmanager
    def in_background(self, *words: object) -> Iterator["subprocess.Popen[bytes]"]:
        command = [sys.executable, *map(str, words)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, **self._where) as process:
            try:
                yield process
                if process.poll() is not None:
                    sys.exit(f"{words} ended before the work that it was to run beside")
            finally:
                process.terminate()


@contextmanager
def scratch(checkout: Path) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory() as path:
        yield Scratch(checkout, Path(path))


def checked(checkout: Path) -> Path:
    """Also imports it once, so that neither side pays for compiling its source or for a cold disk."""
    checkout = checkout.expanduser().resolve()
    if not (checkout / "runners" / "cli.py").is_file():
        sys.exit(f"--baseline: '{checkout}' is not a checkout of refpop")
    with scratch(checkout) as place:
        place.python(
            "-m", "compileall", "-q", *(checkout / part for part in ("agents", "populations", "runners"))
        )
        found = place.python("-c", "import refpop.runners.listeners as module; print(module.__file__)")
        if not Path(found.strip()).resolve().is_relative_to(checkout):
            sys.exit(f"'{checkout}' is hidden by another refpop, at {found}")
    return checkout
