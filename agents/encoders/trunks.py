"""The part of vision that agents share: a backbone's weights, and its trunk's output for every view."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from refpop.agents.encoders.backbones import Backbone, build_backbone, channels_last, full_name
from refpop.agents.encoders.base import Body
from refpop.agents.encoders.frozen import FrozenNetwork
from refpop.agents.encoders.lessons import Lessons, in_batches, load_inputs, unpack
from refpop.agents.encoders.weights import WEIGHTS, hash_saved, load_weights, save_weights
from refpop.common.cache import cached, hash_file
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware, initialising
from refpop.common.progress import Track
from refpop.common.seeds import derive_rng, derive_seed
from refpop.datasets.imageset import ImageSet, Indices, Picture
from refpop.datasets.rows import read_rows, write_rows
from refpop.datasets.views import IMAGES_PER_BATCH, Views

INPUTS = "inputs.npy"
PRETRAINING_EPOCHS, PRETRAINING_RATE = 10, 5e-3


@dataclass(frozen=True)
class Vision:
    """Which backbone an encoder stands on, and how much of it the encoder trains."""

    backbone: str
    weights: str  # "pretrained", "none" or a file
    image_size: int | None = None
    train: str = "last_block"  # or "whole"
    sight: tuple[str, ...] = ()
    origin: str = ""  # tells apart backbones that come from other runs

    def build(self) -> Backbone:
        """The architecture, with arbitrary weights."""
        with initialising(0):
            return build_backbone(self.backbone, self.image_size)

    def divide(self, backbone: Backbone) -> tuple[nn.Module, Body]:
        """The frozen part, and a new copy of the part that trains."""
        block = copy.deepcopy(backbone.block)
        body = Body(block, block, backbone.width, backbone.covered)
        if self.train == "whole":
            return nn.Identity(), replace(body, network=nn.Sequential(copy.deepcopy(backbone.trunk), block))
        return backbone.trunk, body


@dataclass(eq=False)
class Trunk:
    """One backbone looking at one set of views. Nothing is computed until it is asked for."""

    vision: Vision
    views: Views
    seed: int  # of a backbone that is trained on the spot
    hardware: Hardware
    track: Track
    saved: Path | None = None  # a run folder's copy of the weights

    @cached_property
    def recipe(self) -> object:
        """Where the weights come from. A transformer's position embeddings depend on the size."""
        vision = self.vision
        name = full_name(vision.backbone, pretrained=vision.weights == "pretrained")
        if vision.weights == "pretrained":
            return name, vision.image_size
        if vision.weights == "none":
            return (
                name,
                vision.image_size,
                self.views.key,
                self.views.images.fingerprint,
                self.seed,
                self.hardware.key,
            )
        if not Path(vision.weights).is_file():
            raise InputError(f"vision.weights: no file '{vision.weights}'; give one, 'pretrained' or 'none'")
        return name, vision.image_size, hash_file(Path(vision.weights))

    @cached_property
    def key(self) -> object:
        """By the weights themselves, so a saved run finds what its training left in the cache."""
        vision = self.vision
        shape = vision.backbone, vision.image_size, vision.train
        return hash_saved(self.weights), shape, self.views.key, self.hardware.key

    @cached_property
    def weights(self) -> Path:
        return self.saved or cached("backbones", self.recipe, self._obtain_weights) / WEIGHTS

    @cached_property
    def backbone(self) -> Backbone:
        backbone = self.vision.build()
        load_weights(backbone.whole().eval(), self.weights)
        return backbone

    def rehearse(self) -> Backbone:
        """A backbone of the right shape, got without training, so that faults show before any work."""
        untrained = not self.saved and self.recipe and self.vision.weights == "none"
        return self.vision.build() if untrained else self.backbone

    def look(self, pictures: Sequence[Picture]) -> Tensor:
        """What an encoder is given of a few new images, with nothing stored."""
        views = Views(ImageSet.unsorted(pictures), 1, sight=self.vision.sight)
        pixels = torch.from_numpy(np.concatenate(list(views.pixels(self.backbone.image_size))))
        return unpack(
            pixels.to(self.hardware.device) if self.vision.train == "whole" else self._frozen(pixels)
        )

    def pooled(self, rows: Indices) -> NDArray[np.float32]:
        """[rows, width]: the backbone's own features, which no agent has tuned."""

        @torch.no_grad()
        def build(folder: Path) -> None:
            device, inputs = self.hardware.device, self.inputs
            rest = self.vision.divide(self.backbone)[1].network.to(device).eval()
            maps = (rest(load_inputs(inputs, batch, device)) for batch in in_batches(rows))
            with self.hardware.autocast():
                write_rows(folder / INPUTS, (m.float().mean((2, 3)).cpu().numpy() for m in maps), len(rows))

        pooled: NDArray[np.float32] = np.load(cached("pooled", (self.key, rows.tolist()), build) / INPUTS)
        return pooled

    @cached_property
    def _frozen(self) -> FrozenNetwork:
        return FrozenNetwork(self.backbone.trunk, self.hardware)

    @cached_property
    def inputs(self) -> Path:
        """What encoders train on: the trunk's activations, or pixels if the whole network trains."""
        if self.vision.train == "whole":
            return self._pixels(self.backbone.image_size)
        return cached("activations", self.key, self._run_trunk) / INPUTS

    def _batches(self, size: int, stage: str) -> Iterator[NDArray[np.uint8]]:
        yield from self.track(self.views.pixels(size), math.ceil(len(self.views) / IMAGES_PER_BATCH), stage)

    def _pixels(self, size: int) -> Path:
        def build(folder: Path) -> None:
            write_rows(folder / INPUTS, self._batches(size, "Preparing images"), len(self.views))

        return cached("pixels", (self.views.key, size), build) / INPUTS

    def _run_trunk(self, folder: Path) -> None:
        size, stage = self.backbone.image_size, f"Running {self.vision.backbone}"
        batches: Iterable[NDArray[np.uint8]]
        if self.vision.weights == "none" and self.views.images.labelled and not self.saved:
            pixels = self._pixels(size)  # which its training left in the cache
            parts = in_batches(np.arange(len(self.views)))
            batches = (read_rows(pixels, rows) for rows in self.track(parts, len(parts), stage))
        else:
            batches = self._batches(size, stage)
        activations = (each.cpu().numpy() for each in self._frozen.each(map(torch.from_numpy, batches)))
        write_rows(folder / INPUTS, activations, len(self.views))

    def _obtain_weights(self, folder: Path) -> None:
        vision = self.vision
        source = {"pretrained": True, "none": False}.get(vision.weights, Path(vision.weights))
        with initialising(derive_seed(self.seed, "backbone")):
            backbone = build_backbone(vision.backbone, vision.image_size, source)
            if not source and self.views.images.labelled:
                self._pretrain(backbone)
        save_weights(backbone.whole(), folder / WEIGHTS)

    def _pretrain(self, backbone: Backbone) -> None:
        """Stands in for ImageNet: learn the training images' classes and, where known, their attributes."""
        images, device = self.views.images, self.hardware.device
        sizes = [len(images.training_classes), len(images.attribute_names)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(backbone.width, sum(sizes))]
        network = channels_last(nn.Sequential(backbone.whole(), *head).to(device).train())
        rng = derive_rng(self.seed, "backbone")
        pixels = self._pixels(backbone.image_size)
        lessons = Lessons(pixels, self.views, self.hardware, rng, self.track, self.vision.backbone)

        def loss(rows: Indices) -> Tensor:
            classes, guesses = network(lessons.load(rows)).float().split(sizes, 1)
            labels = lessons.attributes(rows)
            wrong = binary_cross_entropy_with_logits(
                guesses, labels.nan_to_num(), ~labels.isnan(), reduction="sum"
            )
            return cross_entropy(classes, lessons.labels(rows)) + 0.25 * wrong / len(rows)

        lessons.train("training from scratch", PRETRAINING_EPOCHS, [(network, PRETRAINING_RATE)], loss)
