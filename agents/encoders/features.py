"""One agent's features for every view, as its encoder gives them and as it is fed them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.agents.encoders.scaling import Scaling, ScalingOptions
from refpop.agents.encoders.weights import WEIGHTS, save_weights
from refpop.agents.perception import Percept, Perception, Table
from refpop.common.cache import cached
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_rng, derive_seed
from refpop.datasets.imageset import Indices, Picture
from refpop.datasets.views import Views

MAX_SCALING_VIEWS = 4096
ROWS_PER_PASS = 4096
Values = NDArray[np.float32]


@dataclass(eq=False, kw_only=True)
class Features(ABC):
    """Nothing is computed until it is asked for."""

    name: str
    views: Views
    options: ScalingOptions
    seed: int
    saved_scaling: Path | None = None  # a run folder's copy

    @property
    @abstractmethod
    def key(self) -> object:
        """Differs whenever z or z' do."""

    @abstractmethod
    def raw(self, rows: Indices) -> Values:
        """z, as the encoder gives it."""

    @abstractmethod
    def neutral(self, rows: Indices) -> Values:
        """Features from the same source that no agent has tuned."""

    def report(self) -> dict[str, Any]:
        return {"accuracy": None, "concept_auc": None}

    def concept_classes(self) -> list[int] | None:
        """As `Encoder.concept_classes`."""
        return None

    def concepts(self, rows: Indices) -> Values | None:
        return None

    def patches(self) -> Values | None:
        """As `Encoder.concept_patches`."""
        return None

    def look(self, pictures: Sequence[Picture]) -> Percept:
        """What the agent would be fed of a few new images."""
        raise InputError(f"agent '{self.name}' has no encoder, so it cannot see images")

    @cached_property
    def scaling_file(self) -> Path:
        if self.saved_scaling:
            return self.saved_scaling
        return cached("scalings", (self.key, astuple(self.options), self.seed), self._fit) / WEIGHTS

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.load(self.scaling_file)

    def perception(self) -> Perception:
        """What the agent is fed of every view."""
        count, scaling = len(self.views), self.scaling
        table = Table(
            torch.empty(count, scaling.width),
            torch.empty(count, scaling.concepts) if scaling.concepts and self.options.concepts else None,
        )
        for rows in np.array_split(np.arange(count), math.ceil(count / ROWS_PER_PASS)):
            table.features[rows], concepts = scaling(*self._read(rows))
            if table.concepts is not None:
                table.concepts[rows] = concepts
        return table

    def _read(self, rows: Indices) -> tuple[Tensor, Tensor | None]:
        concepts = self.concepts(rows) if self.options.concepts else None
        return torch.from_numpy(self.raw(rows)), None if concepts is None else torch.from_numpy(concepts)

    def _fit(self, folder: Path) -> None:
        rows = derive_rng(self.seed, "scaling").permutation(self.views.training_rows)[:MAX_SCALING_VIEWS]
        features, concepts = self._read(rows)
        scaling = Scaling(
            features.shape[1], self.options.components, 0 if concepts is None else concepts.shape[1]
        )
        scaling.ceiling = self._ceiling(rows, features)
        with initialising(derive_seed(self.seed, "scaling")):
            scaling.fit(features, concepts, self.options.standardise)
        save_weights(scaling, folder / WEIGHTS)

    def _ceiling(self, rows: Indices, features: Tensor) -> Tensor | None:
        """Where z is the similarity to prototypes, the most that each reaches outside its own source image.

        There it spikes as on no held-out image. In a small set that spike would be most of the spread, and
        once scaled, all other images would look alike.
        """
        patches = self.patches()
        if patches is None or not self.options.standardise or len(patches) != features.shape[1]:
            return None
        own = torch.from_numpy(self.views.image_of_row[rows, None] == patches[:, 0].round())
        return features.where(~own, features.min()).amax(0)


@dataclass(eq=False, kw_only=True)
class Precomputed(Features):
    """One of the arrays that came in place of images: by default, the first."""

    array: Annotated[str | None, "Which array of an `.npz` it sees. By default, the main one."] = None

    def __post_init__(self) -> None:
        arrays = self.views.images.arrays
        if not arrays:
            raise InputError(
                f"agent '{self.name}' needs precomputed features; give a .npy or .npz as the data"
            )
        self._name = (self.array or next(iter(arrays))).lower()
        if self._name not in arrays:
            raise InputError(f"encoder.array: the data has no '{self.array}'; {suggest(self._name, arrays)}")
        width = arrays[self._name].shape[1]
        if self.saved_scaling and width != len(self.scaling.mean):
            raise InputError(
                f"data: '{self.name}' learned from {len(self.scaling.mean)} features, not {width}"
            )

    @property
    def key(self) -> object:
        return self.views.key, self._name

    def raw(self, rows: Indices) -> Values:
        return self.neutral(self.views.image_of_row[rows])

    def neutral(self, rows: Indices) -> Values:
        return self.views.images.arrays[self._name][rows]
