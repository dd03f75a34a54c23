"""Train an agent's encoder once, freeze it, and run it on every view."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refpop.agents.encoders.backbones import channels_last
from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.encoders.features import Features, Values
from refpop.agents.encoders.frozen import for_sweeps
from refpop.agents.encoders.lessons import Lessons, drawing, in_batches
from refpop.agents.encoders.protopnet import ProtoPNet
from refpop.agents.encoders.trunks import Trunk
from refpop.agents.encoders.weights import WEIGHTS, hash_saved, load_weights, save_weights
from refpop.agents.perception import Percept
from refpop.common.cache import cached, in_cache
from refpop.common.seeds import derive_rng, derive_seed
from refpop.common.threads import MOST_THREADS, streamed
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

    # Not `cached_property`, whose one lock in Python 3.11 would make all encoders take turns.
    _weights: Path | None = field(default=None, init=False)
    _folder: Path | None = field(default=None, init=False)

    @property
    def weights(self) -> Path:
        if not self._weights:
            self._weights = self.saved_weights or cached("encoders", self._training, self._train) / WEIGHTS
        return self._weights

    @property
    def folder(self) -> Path:
        self._folder = self._folder or cached("encodings", self._encoding, self._encode)
        return self._folder

    @property
    def done(self) -> bool:
        """Whether it has been trained and run, now or earlier."""
        trained = self.saved_weights or in_cache("encoders", self._training)
        return bool(self._folder or (trained and in_cache("encodings", self._encoding)))

    @property
    def _training(self) -> object:
        return self.trunk.key, self.views.images.fingerprint, self.recipe, self.seed

    @property
    def _encoding(self) -> object:
        return self.trunk.key, self.recipe, hash_saved(self.weights)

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
        channels_last(body.network)
        with drawing(derive_seed(self.seed, "encoder")):
            return self._build(body).to(self.trunk.hardware.device).eval()

    def _build(self, body: Body) -> Encoder:
        return self.build(body)

    def _trained(self) -> Encoder:
        encoder = self._untrained()
        load_weights(encoder, self.weights)
        return encoder

    def _lessons(self) -> Lessons:
        trunk, rng = self.trunk, derive_rng(self.seed, "lessons")
        seed = derive_seed(self.seed, "fit")
        return Lessons(trunk.inputs, self.views, trunk.hardware, rng, trunk.track, self.name, seed)

    def _train(self, folder: Path) -> None:
        encoder, lessons = self._untrained(), self._lessons()
        with nullcontext() if _opts_in(encoder) else drawing(lessons.seed):
            encoder.fit(lessons)
        save_weights(encoder, folder / WEIGHTS)

    @torch.no_grad()
    def _encode(self, folder: Path) -> None:
        encoder, lessons, count = self._trained(), self._lessons(), len(self.views)
        if isinstance(encoder, ConvNet | ProtoPNet) and _opts_in(encoder):
            encoder.body = for_sweeps(encoder.body, lessons.hardware)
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


def train_side_by_side(encoders: Sequence[TrainedEncoder]) -> None:
    """Train and run encoders with a core each, where that keeps the cores full. Others wait until asked."""
    cores = torch.get_num_threads()
    light = [
        each
        for each in encoders
        if each.trunk.hardware.device.type == "cpu" and each.trunk.vision.train != "whole"
    ]
    if not 1 < cores <= min(len(light), MOST_THREADS):
        return
    light = [each for each in light if not each.done]
    for each in light:
        _ = each.trunk.inputs, each.trunk.backbone  # first, as these use every core
    ready = [each for each in light if _opts_in(each._untrained())]
    if len(ready) >= cores:
        list(streamed(lambda each: each.folder, ready))


def _opts_in(encoder: Encoder) -> bool:
    """A subclass does not inherit the promise."""
    return bool(vars(type(encoder)).get("side_by_side"))
