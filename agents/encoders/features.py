"""One agent's features for every view, raw and as it is fed them, kept in the cache."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.agents.encoders.scaling import Feed, Scaling
from refpop.agents.encoders.weights import WEIGHTS, hash_saved, save_weights
from refpop.common.cache import cached
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_rng, derive_seed
from refpop.datasets.imageset import Indices, Picture
from refpop.datasets.rows import read_rows, write_rows
from refpop.datasets.views import Views

FEATURES, CONCEPTS, PATCHES, TABLE = "features.npy", "concepts.npy", "patches.npy", "table.npy"
MAX_SCALING_VIEWS = 4096
ROWS_PER_PASS = 4096
Values = NDArray[np.float32]


@dataclass(eq=False, kw_only=True)
class Features(ABC):
    """Nothing is computed until it is asked for."""

    name: str
    views: Views
    feed: Feed
    seed: int
    saved_scaling: Path | None = None  # a run folder's copy

    @property
    @abstractmethod
    def folder(self) -> Path:
        """The cache entry with z and any z' for every view."""

    @abstractmethod
    def look(self, pictures: Sequence[Picture]) -> Tensor:
        """The table's rows for a few new images."""

    @abstractmethod
    def neutral(self, rows: Indices) -> Values:
        """Features from the same source that no agent has tuned."""

    def report(self) -> dict[str, Any]:
        return {"accuracy": None, "concept_auc": None}

    def concept_classes(self) -> list[int] | None:
        """As `Encoder.concept_classes`."""
        return None

    def raw(self, rows: Indices) -> Values:
        return read_rows(self.folder / FEATURES, rows)

    def concepts(self, rows: Indices) -> Values | None:
        return read_rows(self.folder / CONCEPTS, rows) if (self.folder / CONCEPTS).exists() else None

    def patches(self) -> Values | None:
        """As `Encoder.concept_patches`."""
        return np.load(self.folder / PATCHES) if (self.folder / PATCHES).exists() else None

    @cached_property
    def scaling_file(self) -> Path:
        if self.saved_scaling:
            return self.saved_scaling
        return cached("scalings", (self.folder.name, astuple(self.feed), self.seed), self._fit) / WEIGHTS

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.load(self.scaling_file)

    def table(self) -> Tensor:
        """[views, D]: what the agent is fed."""

        def build(folder: Path) -> None:
            parts = np.array_split(np.arange(len(self.views)), math.ceil(len(self.views) / ROWS_PER_PASS))
            write_rows(folder / TABLE, (self.scaling(*self._read(p)).numpy() for p in parts), len(self.views))

        key = self.folder.name, hash_saved(self.scaling_file)
        return torch.from_numpy(np.load(cached("tables", key, build) / TABLE))

    def _read(self, rows: Indices) -> tuple[Tensor, Tensor | None]:
        concepts = self.concepts(rows) if self.feed.concepts else None
        return torch.from_numpy(self.raw(rows)), None if concepts is None else torch.from_numpy(concepts)

    def _fit(self, folder: Path) -> None:
        rows = derive_rng(self.seed, "scaling").permutation(self.views.training_rows)[:MAX_SCALING_VIEWS]
        features, concepts = self._read(rows)
        scaling = Scaling(
            features.shape[1], self.feed.components, 0 if concepts is None else concepts.shape[1]
        )
        with initialising(derive_seed(self.seed, "scaling")):
            scaling.fit(features, concepts, self.feed.standardise)
        save_weights(scaling, folder / WEIGHTS)


@dataclass(eq=False, kw_only=True)
class Precomputed(Features):
    """One of the arrays that came in place of images: by default, the first."""

    array: str | None = None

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

    @cached_property
    def folder(self) -> Path:
        key = self.views.key, self._name
        return cached(
            "arrays", key, lambda into: np.save(into / FEATURES, self.neutral(self.views.image_of_row))
        )

    def look(self, pictures: Sequence[Picture]) -> Tensor:
        raise InputError(f"agent '{self.name}' learned from precomputed features, so it cannot see images")

    def neutral(self, rows: Indices) -> Values:
        return self.views.images.arrays[self._name][rows]
