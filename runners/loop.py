"""The loop of every game's run: history, TensorBoard, callbacks, checkpoints and interrupts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from refpop.envs.pairing import Pair
from refpop.runners.callbacks import Callback
from refpop.runners.interrupts import deferred_interrupt
from refpop.runners.report.board import Board
from refpop.runners.store.folder import RunFolder, read_json, write_json


@dataclass(frozen=True)
class Step:
    """A finished step of training. `points` are its curves' values by tag, if any were due."""

    number: int
    points: Mapping[str, float]
    checkpoint_due: bool
    validation: Mapping[Pair, float] = field(default_factory=dict)


def start(
    callbacks: Sequence[Callback], folder: RunFolder, trainer: Any, agents: Mapping[str, Any], steps_done: int
) -> None:
    for callback in callbacks:
        callback.trainer, callback.agents = trainer, agents
        callback.on_start(folder.path, steps_done)


def follow(
    steps: Iterable[Step], board: Board, callbacks: Sequence[Callback], save: Callable[[], None]
) -> None:
    """Train by drawing on `steps`. An interrupt waits until the step is done and `save` has kept it."""
    with deferred_interrupt() as interrupted:
        for step in steps:
            if step.points:
                board.log(step.number, step.points, step.validation)
                for callback in callbacks:
                    callback.on_step(step.number, step.points)
            stopping = interrupted.is_set()
            if step.checkpoint_due or stopping:
                save()
            if stopping:
                break


def finish(callbacks: Sequence[Callback], folder: RunFolder, results: dict[str, Any]) -> dict[str, Any]:
    """Write `results.json`, and return what it holds."""
    write_json(folder.results, results)
    for callback in callbacks:
        callback.on_finish(read_json(folder.results))
    return read_json(folder.results)
