"""What the process that workers are forked from does first. It can be told only to import a module."""

import atexit
import gc
import importlib
import os

from refpop.common.process import tune_process
from refpop.runners.interrupts import handle_signals
from refpop.runners.study.launching import SERVING


def prepare() -> None:
    # It tells the study when a worker has ended, so it must outlast them. It ends when the study does.
    handle_signals(lambda *_: None)
    tune_process()
    gc.disable()
    importlib.import_module("refpop.runners.study.workers")
    gc.freeze()  # or each worker's collector would walk, and so copy, all that was imported
    gc.enable()
    atexit.register(os._exit, 0)  # it has nothing to save, and unloading torch takes a second


if os.environ.pop(SERVING, None):
    prepare()
