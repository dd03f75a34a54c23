"""Train an agent's encoder once, freeze it, and run it on every view."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.features import Features, Values
from refpop.agents.encoders.lessons import Lessons, in_batches
from refpop.agents.encoders.trunks import Trunk
from refpop.agents.encoders.weights import WEIGHTS, hash_saved, load_weights, save_weights
from refpop.agents.perception import Percept
from refpop.common.cache import cached
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_rng, derive_seed
from refpop.datasets.imageset import Indices, Picture
from refpop.datasets.rows import read_rows, write_rows
from refpop.metrics import concept_auc

FEATURES, CONCEPTS, PATCHES = "features.npy", "concepts.npy", "patches.npy"
GUESSES, FINDINGS = "guesses.npy", "findings.json"


@dataclass(eq=False, kw_only=True)
class TrainedEncoder(Features):
    build: Callable[[Body], Encoder]
    recipe: object  # all that `build` depends on
    trunk: Trunk
    saved_weights: Path | None = None  # a run folder's copy

    @cached_property
    def weights(self) -> Path:
        if self.saved_weights:
            return self.saved_weights
        key = self.trunk.key, self.views.images.fingerprint, self.recipe, self.seed
        return cached("encoders", key, self._train) / WEIGHTS

    @cached_property
    def folder(self) -> Path:
        return cached("encodings", (self.trunk.key, self.recipe, hash_saved(self.weights)), self._encode)

    @property
    def key(self) -> object:
        return self.folder.name

    def raw(self, rows: Indices) -> Values:
        return read_rows(self.folder / FEATURES, rows)

    def concepts(self, rows: Indices) -> Values | None:
        return read_rows(self.folder / CONCEPTS, rows) if (self.folder / CONCEPTS).exists() else None

    def patches(self) -> Values | None:
        return np.load(self.folder / PATCHES) if (self.folder / PATCHES).exists() else None

    def report(self) -> dict[str, Any]:
        """Accuracy and concept AUC on the probe images, and whatever the encoder adds."""
        images, found = self.views.images, json.loads((self.folder / FINDINGS).read_text())
        classes, owners = self._labels(), found.pop("concept_classes")
        probe = images.probe[np.isin(images.labels[images.probe], classes)]
        right = classes[read_rows(self.folder / GUESSES, probe)] == images.labels[probe]
        concepts = self.concepts(probe)
        known = owners and concepts is not None and probe.size
        return {
            "accuracy": float(right.mean()) if probe.size else None,
            "concept_auc": concept_auc(np.asarray(concepts), images.labels[probe], classes[owners])
            if known
            else None,
            **found,
        }

    def concept_classes(self) -> list[int] | None:
        owners: list[int] | None = json.loads((self.folder / FINDINGS).read_text())["concept_classes"]
        return owners

    @torch.no_grad()
    def look(self, pictures: Sequence[Picture]) -> Percept:
        rows = []
        for batch in in_batches(np.arange(len(pictures))):
            inputs = self.trunk.look([pictures[place] for place in batch])
            with self.trunk.hardware.autocast():
                features, concepts, _ = self._kept_encoder(inputs)
            rows.append(
                self.scaling(features.float().cpu(), None if concepts is None else concepts.float().cpu())
            )
        return Percept.merged(torch.cat, rows)

    def neutral(self, rows: Indices) -> Values:
        return self.trunk.pooled(rows)

    def _labels(self) -> Indices:
        """The label of each class that it tells apart."""
        return self.views.images.training_classes

    @cached_property
    def _kept_encoder(self) -> Encoder:
        return self._trained()

    def _untrained(self) -> Encoder:
        _, body = self.trunk.vision.divide(self.trunk.backbone)
        with initialising(derive_seed(self.seed, "encoder")):
            return self._build(body).to(self.trunk.hardware.device).eval()

    def _build(self, body: Body) -> Encoder:
        return self.build(body)

    def _trained(self) -> Encoder:
        encoder = self._untrained()
        load_weights(encoder, self.weights)
        return encoder

    def _lessons(self) -> Lessons:
        trunk, rng = self.trunk, derive_rng(self.seed, "lessons")
        return Lessons(trunk.inputs, self.views, trunk.hardware, rng, trunk.track, self.name)

    def _train(self, folder: Path) -> None:
        encoder, lessons = self._untrained(), self._lessons()
        with initialising(derive_seed(self.seed, "fit")):
            encoder.fit(lessons)
        save_weights(encoder, folder / WEIGHTS)

    @torch.no_grad()
    def _encode(self, folder: Path) -> None:
        encoder, lessons, count = self._trained(), self._lessons(), len(self.views)
        # Filled in place. Small arrays kept between batches would pin gigabytes of freed memory.
        guesses, concepts = np.empty(count, np.int64), np.empty((count, 0), np.float32)

        def encode() -> Iterator[Values]:
            nonlocal concepts
            for rows in lessons.sweep(np.arange(count), "encoding"):
                with lessons.hardware.autocast():
                    encoding = encoder(lessons.load(rows))
                lessons.check_finite(encoding.features)
                if encoding.concepts is not None:
                    if not concepts.size:
                        concepts = np.empty((count, encoding.concepts.shape[1]), np.float32)
                    concepts[rows] = encoding.concepts.float().cpu().numpy()
                guesses[rows] = encoding.logits.argmax(1).cpu().numpy()
                yield encoding.features.float().cpu().numpy()

        write_rows(folder / FEATURES, encode(), count)
        np.save(folder / GUESSES, guesses)
        if concepts.size:
            np.save(folder / CONCEPTS, concepts)
        if (patches := encoder.concept_patches(lessons.load(np.arange(1)))) is not None:
            np.save(folder / PATCHES, patches.cpu().numpy())
        owners = encoder.concept_classes()
        found = {"concept_classes": None if owners is None else owners.tolist(), **encoder.findings()}
        (folder / FINDINGS).write_text(json.dumps(found))


@dataclass(eq=False, kw_only=True)
class InheritedEncoder(TrainedEncoder):
    """One that another run trained. Its concepts and their patches refer to that run's classes and images."""

    classes: Sequence[str]  # by name
    rebuild: Callable[[Body], Encoder]  # for those classes

    def patches(self) -> None:
        return None

    def concept_classes(self) -> None:
        return None

    def _labels(self) -> Indices:
        labels = {name: label for label, name in enumerate(self.views.images.class_names)}
        return np.array([labels.get(name, -1) for name in self.classes])

    def _build(self, body: Body) -> Encoder:
        return self.rebuild(body)
