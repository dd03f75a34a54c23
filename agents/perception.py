"""How an agent sees: from the indices of items to their features and concepts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from refpop.agents.layers import standardise
from refpop.common.errors import InputError


class Percept(NamedTuple):
    features: Tensor  # z [..., D]
    concepts: Tensor | None = None  # z' [..., K]

    @classmethod
    def merged(cls, join: Callable[[list[Tensor]], Tensor], parts: Sequence["Percept"]) -> "Percept":
        """`join` is `torch.cat` or `torch.stack`."""
        concepts = [part.concepts for part in parts if part.concepts is not None]
        return cls(join([part.features for part in parts]), join(concepts) if concepts else None)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Percept":
        return Percept(change(self.features), None if self.concepts is None else change(self.concepts))

    def joined(self) -> Tensor:
        """[..., D + K], for whatever takes one row of numbers."""
        return self.features if self.concepts is None else torch.cat([self.features, self.concepts], -1)


class Perception(nn.Module, ABC):
    """It gives `width` features and `concept_width` concepts. Any weights that it has learn from the game."""

    def __init__(self, width: int, concept_width: int = 0) -> None:
        super().__init__()
        self.width, self.concept_width = width, concept_width

    @abstractmethod
    def forward(self, rows: Tensor) -> Percept:
        """For indices [N]. Row i is item i, and any later rows are other views of the items."""

    def look(self, inputs: Tensor) -> Percept:
        """For new rows that are none of the items, in the form that it was given those."""
        if inputs.shape[-1] not in (self.width, self.width + self.concept_width):
            raise InputError(
                f"give rows of {self.width + self.concept_width} features, not {inputs.shape[-1]}"
            )
        return self.parted(inputs)

    def prepare(self, rows: int, training: Tensor) -> None:
        """Before a game that has this many rows, of which only `training` may be learned from."""

    def parted(self, joined: Tensor) -> Percept:
        """The reverse of `Percept.joined`."""
        if joined.shape[-1] == self.width:
            return Percept(joined)
        return Percept(*joined.split([self.width, self.concept_width], -1))


class Table(Perception):
    """Features that were computed beforehand. They move with the module, and are not saved with it."""

    features: Tensor
    concepts: Tensor | None

    def __init__(self, features: Tensor, concepts: Tensor | None = None) -> None:
        super().__init__(features.shape[1], 0 if concepts is None else concepts.shape[1])
        self.register_buffer("features", features, persistent=False)
        self.register_buffer("concepts", concepts, persistent=False)

    def forward(self, rows: Tensor) -> Percept:
        return Percept(self.features, self.concepts).map(lambda table: table.index_select(0, rows))


class Standardised(Table):
    """Raw features. Each column is centred and scaled, by the training items of the first game alone."""

    mean: Tensor
    spread: Tensor  # zeros until it is prepared

    def __init__(self, features: Tensor | ArrayLike) -> None:
        rows = as_floats(features)
        if rows.ndim != 2:
            raise InputError(
                f"perception: give a row of features for each item, not shape {list(rows.shape)}"
            )
        super().__init__(rows)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("spread", torch.zeros(self.width))

    def forward(self, rows: Tensor) -> Percept:
        return self.look(self.features.index_select(0, rows))

    def look(self, inputs: Tensor) -> Percept:
        return Percept((super().look(inputs).features - self.mean) / self.spread.where(self.spread > 0, 1))

    def prepare(self, rows: int, training: Tensor) -> None:
        _check_rows(self.features, rows)
        if not self.spread.any():
            known = self.features[training.to(self.features.device)]
            self.spread, self.mean = torch.std_mean(known, 0, correction=0)


class Network(Perception):
    """A network that learns from the game. It turns `inputs` [N, ...] into features.

    The features of each item are scaled to a spread of 1, or the network could outgrow the feature noise.
    """

    inputs: Tensor

    def __init__(self, network: nn.Module, inputs: Tensor | ArrayLike) -> None:
        rows = as_floats(inputs)
        with torch.no_grad():
            shape = network.eval()(rows[:2]).shape
        if len(shape) != 2 or shape[1] < 2:
            raise InputError(
                f"network: it should give 2 or more features for each input, not {list(shape[1:])}"
            )
        super().__init__(shape[1])
        self.network = network
        self.register_buffer("inputs", rows, persistent=False)

    def forward(self, rows: Tensor) -> Percept:
        return self.look(self.inputs[rows])

    def look(self, inputs: Tensor) -> Percept:
        return Percept(standardise(self.network(inputs).float()))

    def prepare(self, rows: int, training: Tensor) -> None:
        _check_rows(self.inputs, rows)


def as_floats(values: Tensor | ArrayLike) -> Tensor:
    try:
        rows = (
            values.detach().float()
            if isinstance(values, Tensor)
            else torch.from_numpy(np.array(values, np.float32))
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"perception: give numbers, with a row for each item ({error})") from None
    if not rows.isfinite().all():
        raise InputError(f"perception: row {int((~rows.isfinite()).nonzero()[0, 0])} holds NaN or infinity")
    return rows


def _check_rows(table: Tensor, rows: int) -> None:
    if len(table) != rows:
        raise InputError(f"it sees {len(table)} rows, and the game has {rows}; give it one for each item")
