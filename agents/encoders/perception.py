"""Train an agent's encoder once, freeze it, and keep its table of features in the cache."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refpop.agents.encoders.base import Encoder
from refpop.agents.encoders.lessons import Lessons
from refpop.agents.encoders.scaling import Scaling
from refpop.agents.encoders.trunks import WEIGHTS, Trunk, save_weights
from refpop.agents.hardware import initialising
from refpop.datasets.cache import cached
from refpop.datasets.errors import InputError
from refpop.datasets.rows import read_rows, write_rows
from refpop.datasets.seeds import derive_rng, derive_seed
from refpop.metrics import concept_auc

FEATURES, CONCEPTS, TABLE, REPORT = "features.npy", "concepts.npy", "table.npy", "report.json"
MAX_SCALING_VIEWS = 4096
ROWS_PER_PASS = 4096


@dataclass(eq=False)
class Perception:
    """One agent's encoder on one set of views. Nothing is computed until it is asked for."""

    name: str
    kind: Callable[..., Encoder]
    options: Mapping[str, Any]
    components: int | None
    trunk: Trunk
    seed: int

    @cached_property
    def key(self) -> object:
        return self.trunk.key, f"{self.kind.__module__}:{self.kind.__qualname__}", self.options, self.seed

    @cached_property
    def encoder_folder(self) -> Path:
        """Holds the weights, z and z' for every view, and the report."""
        return cached("encoders", self.key, self._train)

    @cached_property
    def table_folder(self) -> Path:
        """Holds the scaling's weights, and the scaled z for every view."""
        return cached("tables", (self.key, self.components), self._scale)

    def table(self) -> Tensor:
        return torch.from_numpy(np.load(self.table_folder / TABLE, mmap_mode="c"))

    def report(self) -> dict[str, Any]:
        """Accuracy and concept AUC on the probe images, and whatever the encoder adds."""
        report: dict[str, Any] = json.loads((self.encoder_folder / REPORT).read_text())
        return report

    def _train(self, folder: Path) -> None:
        trunk, views = self.trunk, self.trunk.views
        rng = derive_rng(self.seed, "lessons")
        lessons = Lessons(trunk.inputs, views, trunk.hardware, rng, trunk.track, self.name)
        _, body = trunk.vision.divide(trunk.backbone)
        with initialising(derive_seed(self.seed, "encoder")):
            encoder = self.kind(body, len(views.images.training_classes), **self.options)
        encoder.to(trunk.hardware.device).eval().fit(lessons)
        save_weights(encoder, folder / WEIGHTS)

        # Filled in place. Small arrays kept between batches would pin gigabytes of freed memory.
        guesses, concepts = np.empty(len(views), np.int64), np.empty((len(views), 0), np.float32)

        def encode() -> Iterator[NDArray[np.float32]]:
            nonlocal concepts
            for rows in lessons.sweep(np.arange(len(views)), "encoding"):
                with torch.no_grad(), trunk.hardware.autocast():
                    encoding = encoder(lessons.load(rows))
                if not encoding.features.isfinite().all():
                    raise InputError(f"the encoder of '{self.name}' diverged; lower encoder.learning_rate")
                if encoding.concepts is not None:
                    if not concepts.size:
                        concepts = np.empty((len(views), encoding.concepts.shape[1]), np.float32)
                    concepts[rows] = encoding.concepts.float().cpu().numpy()
                guesses[rows] = encoding.logits.argmax(1).cpu().numpy()
                yield encoding.features.float().cpu().numpy()

        write_rows(folder / FEATURES, encode(), len(views))
        probe, classes = views.images.probe, views.images.training_classes
        labels = views.images.labels[probe]
        right = classes[guesses[probe]] == labels
        report = {"accuracy": float(right.mean()) if probe.size else None, "concept_auc": None}
        if concepts.size:
            np.save(folder / CONCEPTS, concepts)
            if (owners := encoder.concept_classes()) is not None:
                report["concept_auc"] = concept_auc(concepts[probe], labels, classes[owners.cpu().numpy()])
        (folder / REPORT).write_text(json.dumps(report | encoder.findings()))

    def _scale(self, folder: Path) -> None:
        features, views = self.encoder_folder / FEATURES, self.trunk.views
        rows = derive_rng(self.seed, "scaling").permutation(views.training_rows)[:MAX_SCALING_VIEWS]
        sample = torch.from_numpy(read_rows(features, rows))
        scaling = Scaling(sample.shape[1], self.components)
        with initialising(derive_seed(self.seed, "scaling")):
            scaling.fit(sample)
        save_weights(scaling, folder / WEIGHTS)
        parts = np.array_split(np.arange(len(views)), -(-len(views) // ROWS_PER_PASS))
        scaled = (scaling(torch.from_numpy(read_rows(features, part))).numpy() for part in parts)
        write_rows(folder / TABLE, scaled, len(views))
