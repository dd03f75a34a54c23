"""Stopping at a moment of our choosing: on Ctrl-C, on a scheduler's SIGTERM, or when a study says so."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_ASKED: ContextVar[Callable[[], bool]] = ContextVar("asked", default=lambda: False)


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind like Ctrl-C."""


@dataclass
class Interrupt:
    asked: Callable[[], bool]
    received: int | None = None

    def is_set(self) -> bool:
        if not self.received and self.asked():
            self.received = signal.SIGINT
        return self.received is not None


def handle_signals(handler: Callable[[int, Any], None]) -> dict[int, Any]:
    """Returns the earlier handlers. A signal that is ignored, as under `nohup`, stays so, except Ctrl-C."""
    ours = SIGNALS if threading.current_thread() is threading.main_thread() else []
    return {
        number: signal.signal(number, handler)
        for number in ours
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN
    }


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    previous = handle_signals(handler)
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM raises `Terminated`, and only once: a second must not break off the saving."""
    terminated = threading.Event()

    def stop(number: int, _: object) -> None:
        if terminated.is_set():
            return
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        terminated.set()
        raise Terminated

    with _handling(stop):
        yield


@contextmanager
def stopping_when(asked: Callable[[], bool]) -> Iterator[None]:
    """For work that no signal can reach. `asked` is polled between its steps."""
    token = _ASKED.set(asked)
    try:
        yield
    finally:
        _ASKED.reset(token)


def stop_if_asked() -> None:
    if _ASKED.get()():
        raise KeyboardInterrupt


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """A request to stop is noted instead of breaking off a step half done, and takes effect at the end."""
    interrupt = Interrupt(_ASKED.get())

    def note(number: int, _: object) -> None:
        interrupt.received = max(number, interrupt.received or 0)

    with _handling(note), stopping_when(lambda: False):
        yield interrupt
    if interrupt.received == signal.SIGINT:
        raise KeyboardInterrupt
    if interrupt.received:
        signal.raise_signal(interrupt.received)  # the program's own handler decides how it ends
        raise Terminated
