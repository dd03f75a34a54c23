"""What an encoder learns from, and the loop that teaches it. Only training images are reachable here."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from refpop.agents.encoders.adam import Adam
from refpop.common.decay import decayed
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware, initialising
from refpop.common.progress import Track
from refpop.common.threads import stop_if_abandoned
from refpop.datasets.imageset import Indices
from refpop.datasets.rows import read_rows
from refpop.datasets.views import Views

T = TypeVar("T")
BATCH_SIZE = 32
# A handful of photographs still needs a useful number of updates.
MIN_BATCHES_PER_EPOCH = 40
_DRAWING = RLock()


@contextmanager
def drawing(seed: int) -> Iterator[None]:
    """As `initialising`, for encoders that train side by side: they take turns at the global generator."""
    with _DRAWING, initialising(seed):
        yield


def load_inputs(path: Path, rows: Indices, device: torch.device) -> Tensor:
    """Rows of stored pixels or activations, as a network takes them."""
    return unpack(torch.from_numpy(read_rows(path, rows)).to(device))


def in_batches(rows: Indices) -> list[Indices]:
    return np.array_split(rows, math.ceil(len(rows) / BATCH_SIZE))


def pack(activations: Tensor) -> Tensor:
    """Activations as they are stored: channels last, in half precision."""
    return activations.movedim(1, -1).half()


def unpack(stored: Tensor) -> Tensor:
    return stored if stored.dtype == torch.uint8 else stored.float().movedim(-1, 1)


@dataclass(frozen=True, eq=False)
class Lessons:
    inputs: Path  # one row for each view
    views: Views
    hardware: Hardware
    rng: np.random.Generator
    track: Track
    learner: str  # named on the progress bars
    seed: int = 0  # for `drawing`

    @cached_property
    def _labels(self) -> Indices:
        images = self.views.images
        return np.searchsorted(images.training_classes, images.labels[self.views.image_of_row])

    @property
    def plain_rows(self) -> Indices:
        """The training images without augmentation. These rows are also their indices in the image set."""
        return self.views.images.splits["train"]

    def sample(self, most: int) -> Indices:
        """Up to `most` training rows, taken from each class in turn."""
        rows = self.rng.permutation(self.views.training_rows)
        rows = rows[np.argsort(self._labels[rows], kind="stable")]
        rank = np.arange(len(rows)) - np.searchsorted(self._labels[rows], self._labels[rows])
        return rows[np.argsort(rank, kind="stable")[:most]]

    def labels(self, rows: Indices) -> Tensor:
        """Classes, numbered among the training classes."""
        return torch.from_numpy(self._labels[rows]).to(self.hardware.device)

    def attributes(self, rows: Indices) -> Tensor:
        """[B, A], with NaN where a label is missing. A is 0 for images that have none."""
        known = self.views.images.attributes
        labels = (
            np.zeros((len(rows), 0), np.float32) if known is None else known[self.views.image_of_row[rows]]
        )
        return torch.from_numpy(labels).to(self.hardware.device)

    def load(self, rows: Indices) -> Tensor:
        return load_inputs(self.inputs, rows, self.hardware.device)

    def check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise InputError(f"the encoder of '{self.learner}' diverged; lower encoder.learning_rate")

    def sweep(self, rows: Indices, stage: str) -> Iterable[Indices]:
        """The rows in order, a batch at a time."""
        batches = in_batches(rows)
        return self._tracked(batches, stage)

    def train(
        self,
        stage: str,
        epochs: float,
        rates: Iterable[tuple[nn.Module | nn.Parameter, float]],
        loss: Callable[[Indices], Tensor],
        rows: Indices | None = None,
        steady: Callable[..., torch.optim.Optimizer] | None = None,
    ) -> None:
        """Minimise `loss` of batches of `rows`, by default all training rows, by Adam.

        Each part has its own rate, which warms up and decays to zero, unless a `steady` optimiser is given.
        """
        rows = self.views.training_rows if rows is None else rows
        steps = math.ceil(epochs * max(len(rows) / BATCH_SIZE, MIN_BATCHES_PER_EPOCH))
        groups = [
            {"params": [part] if isinstance(part, Tensor) else part.parameters(), "lr": rate, "peak": rate}
            for part, rate in rates
        ]
        optimiser = steady(groups, fused=True) if steady else Adam(groups)
        batches = self._shuffled_batches(rows)
        for step in self._tracked(range(steps), stage):
            for group in () if steady else optimiser.param_groups:
                group["lr"] = group["peak"] * min((step + 1) / 4, decayed(step, steps))
            with self.hardware.autocast():
                value = loss(next(batches))
            value.backward()
            optimiser.step()
            optimiser.zero_grad()

    def _tracked(self, items: Sequence[T], stage: str) -> Iterator[T]:
        for item in self.track(items, len(items), f"{self.learner}: {stage}"):
            stop_if_abandoned()
            yield item

    def _shuffled_batches(self, rows: Indices) -> Iterator[Indices]:
        while True:
            yield from np.array_split(self.rng.permutation(rows), max(1, len(rows) // BATCH_SIZE))
