"""How local workers start. Importing torch takes longer than a small run, so on Linux it is done once."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

SERVING = "REFPOP_FORK_SERVER"


def launcher(on_gpu: bool = False) -> "BaseContext":
    """The first call starts the process that workers are forked from, so make it before importing torch."""
    if sys.platform != "linux" or on_gpu:  # a GPU's driver and macOS's libraries do not survive a fork
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["refpop.runners.study.preloaded"])
    same_modules = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONSAFEPATH": "1"}
    try:
        with _environment(os.environ | same_modules | {"OMP_NUM_THREADS": "1", SERVING: "1"}):
            forkserver.ensure_running()
    except OSError:  # the temporary folder's path is too long for a socket
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("forkserver")


def set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    set_environment(variables)
    try:
        yield
    finally:
        set_environment(before)
