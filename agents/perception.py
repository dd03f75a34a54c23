"""How an agent sees: from the indices of items to their features and concepts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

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


def as_perception(seen: Perception | Tensor | ArrayLike) -> Perception:
    if isinstance(seen, Perception):
        return seen
    features = torch.as_tensor(seen).detach().float()
    if features.ndim != 2 or not features.isfinite().all():
        raise InputError(
            f"perception: give finite features, a row for each item, not shape {list(features.shape)}"
        )
    return Table(features)
