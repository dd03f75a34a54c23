"""What games are about. Each agent sees these items through its own perception."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from refpop.common.errors import InputError
from refpop.common.seeds import derive_rng
from refpop.datasets.splits import split_images


@dataclass(frozen=True, eq=False)
class Items:
    labels: Tensor  # [N]: classes, numbered from 0
    splits: Mapping[str, Tensor]  # the indices of `train`, `val` and `test`
    attributes: Tensor | None = None  # [N, A]
    views: Tensor | None = None  # [N, views]: the rows of a perception that show each item in training
    classes_given: bool = True  # or else found, so that another backbone would find others

    @classmethod
    def split(
        cls, count: int, labels: ArrayLike | None = None, attributes: ArrayLike | None = None, seed: int = 0
    ) -> "Items":
        """Holds out a fifth of each class for the test, and a fifth of the rest for validation."""
        if not isinstance(count, int | np.integer):
            raise InputError("count: give the number of items; their features go to each agent")
        classes = np.unique(np.zeros(count) if labels is None else np.asarray(labels), return_inverse=True)[1]
        known = None if attributes is None else torch.from_numpy(np.array(attributes))
        if classes.shape != (count,):
            raise InputError(
                f"labels: give one for each of the {count} items, not shape {list(classes.shape)}"
            )
        if known is not None and (known.ndim != 2 or len(known) != count):
            raise InputError(f"attributes: give a row for each of the {count} items, not {list(known.shape)}")
        splits, _ = split_images(classes, np.full(count, ""), "image", derive_rng(seed, "splits"))
        return cls(
            torch.from_numpy(classes), {name: torch.from_numpy(rows) for name, rows in splits.items()}, known
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> int:
        """How many a perception has: one for each item, and one for each other view."""
        return len(self) if self.views is None or not len(self) else int(self.views.max()) + 1

    @property
    def training_rows(self) -> Tensor:
        return self.splits["train"] if self.views is None else self.views[self.splits["train"]].flatten()

    def to(self, device: torch.device) -> "Items":
        tensors: dict[str, Any] = {
            name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, splits={name: rows.to(device) for name, rows in self.splits.items()}, **tensors)
