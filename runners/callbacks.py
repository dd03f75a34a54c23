"""The hook for users' own logging, and for watching or stopping a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Callback:
    """Built as `Kind(**options)`. Override whichever methods you need.

    From `on_start` on, `self.agents` holds the agents by name, and `self.trainer` is what trains them.
    In the attribute game, the agents are the speakers by policy, and a step is an update.
    """

    agents: Mapping[str, Any]
    trainer: Any

    def on_start(self, folder: Path, steps_done: int) -> None:
        """Before training. In a resumed run, steps after `steps_done` will be reported again."""

    def on_step(self, step: int, points: Mapping[str, float]) -> None:
        """At each logged step, with the value of every curve by its TensorBoard tag."""

    def on_finish(self, results: Mapping[str, Any]) -> None:
        """With what `results.json` holds."""

    def stop(self) -> None:
        """End training at this step. The run is then tested as usual."""
        self.trainer.stop()
