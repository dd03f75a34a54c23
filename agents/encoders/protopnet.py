"""ProtoPNet (Chen et al. 2019): an image is described by how much it resembles learned patches."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from refpop.agents.encoders.adam import Adam
from refpop.agents.encoders.base import Body, Encoder, Encoding
from refpop.agents.encoders.clustering import find_centres
from refpop.agents.encoders.convnet import Rate
from refpop.agents.encoders.frozen import for_sweeps
from refpop.agents.encoders.lessons import Lessons, drawing
from refpop.agents.layers import standardise
from refpop.common.errors import InputError
from refpop.common.options import AnyCase, Positive
from refpop.datasets.imageset import Indices

CHANNELS = 128
CLUSTER_WEIGHT, SEPARATION_WEIGHT, L1_WEIGHT = 0.8, 0.08, 1e-4
# A slow add-on stays close to where it started, which keeps the detail that tells birds of one kind apart.
ADD_ON_RATE, ADD_ON_GAIN, PROTOTYPE_RATE = 2e-4, 3.0, 3e-3
FAINTEST_AXIS = 0.01  # as a share of the mean spread
STARTING_VIEWS, STARTING_VIEWS_PER_CLASS, MIN_GROUPS = 256, 60, 10
# Multiples of `epochs`. The warm-up is cheap, because the body's output for its views is computed once.
WARM_UP_EPOCHS, JOINT_EPOCHS = 6.0, 0.5
MIN_WARM_UP_VIEWS, WARM_UP_VIEWS_PER_CLASS = 1024, 16
LAST_LAYER_STEPS, LAST_LAYER_RATE, LAST_LAYER_VIEWS_PER_CLASS = 600, 1e-2, 100


def similarity(distances: Tensor) -> Tensor:
    return torch.log((distances + 1) / (distances + 1e-4))


def squared_distances(patches: Tensor, prototypes: Tensor) -> Tensor:
    """[B, P, C] and [K, C] -> [B, P, K], in full precision: the similarity magnifies errors near zero."""
    with torch.autocast(patches.device.type, enabled=False):
        # Centring the sigmoid's range makes the terms that cancel smaller.
        patches, prototypes = patches.float() - 0.5, prototypes - 0.5
        squares = patches.square().sum(-1, keepdim=True) + prototypes.square().sum(-1)
        return (squares - 2 * patches @ prototypes.T).relu()


def cluster_and_separation(distances: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Mean distance [B, K] to the nearest prototype of an image's own class, and to that of any other."""
    cluster = distances.masked_fill(~own, CHANNELS).amin(1).mean()
    separation = distances.masked_fill(own, CHANNELS).amin(1).mean()
    return cluster, separation


class ProtoPNet(Encoder):
    """z = z' is the similarity to each prototype. `sources` [K, 2] gives each one's image and patch."""

    side_by_side = True
    owners: Tensor
    sources: Tensor

    def __init__(
        self,
        body: Body,
        classes: int,
        *,
        concepts: Annotated[
            Annotated[int, Field(ge=1, le=10_000)] | None,
            "Prototypes, shared equally among the classes. By default 10 a class, or fewer past 100 classes.",
        ] = None,
        epochs: Annotated[
            Positive, "Scales every stage: 6 passes of warm-up and half a pass of joint training for each."
        ] = 1.0,
        learning_rate: Rate = 1e-4,
        start: Annotated[
            Literal["principal", "random"],
            AnyCase,
            "How the 1x1 convolutions start: on the features' `principal` axes, or at `random`.",
        ] = "principal",
    ) -> None:
        super().__init__()
        concepts = concepts or classes * max(1, min(10, 1000 // classes))
        if concepts < classes:
            raise InputError(
                f"encoder.concepts: a ProtoPNet needs a prototype for each of the {classes} training "
                f"classes; use {classes} or more, not {concepts}"
            )
        self.body, self.covered = body.network, body.covered
        # The two 1x1 convolutions, as linear layers over positions.
        first, second = nn.Linear(body.width, CHANNELS), nn.Linear(CHANNELS, CHANNELS)
        second.weight.data *= ADD_ON_GAIN
        self.add_on = nn.Sequential(first, nn.ReLU(), second, nn.Sigmoid())
        self.prototypes = nn.Parameter(torch.rand(concepts, CHANNELS))
        self.register_buffer("owners", torch.arange(concepts) * classes // concepts)
        self.register_buffer("sources", torch.zeros(concepts, 2, dtype=torch.long))
        self.last_layer = nn.Parameter(torch.where(self._own(torch.arange(classes)), 1.0, -0.5))
        self.epochs, self.learning_rate, self.start = epochs, learning_rate, start

    def patches(self, maps: Tensor) -> Tensor:
        """The body's feature maps to [B, h * w, CHANNELS]."""
        patches: Tensor = self.add_on(standardise(maps.flatten(2).mT))
        return patches

    def distances(self, maps: Tensor) -> Tensor:
        return squared_distances(self.patches(maps), self.prototypes).amin(1)

    def forward(self, inputs: Tensor) -> Encoding:
        similarities = similarity(self.distances(self.body(inputs)))
        return Encoding(similarities, similarities, similarities @ self.last_layer.T)

    def concept_classes(self) -> Tensor:
        return self.owners

    def concept_patches(self, inputs: Tensor) -> Tensor:
        height, width = self.body(inputs).shape[2:]
        image, patch = self.sources.T
        top, left = patch // width, patch % width
        edges = torch.stack([left / width, top / height, (left + 1) / width, (top + 1) / height], 1)
        return torch.cat([image[:, None], self.covered * edges], 1)

    def findings(self) -> dict[str, float]:
        return {"prototypes": len(self.sources), "distinct_prototypes": len(self.sources.cpu().unique(dim=0))}

    def loss(self, maps: Tensor, labels: Tensor) -> Tensor:
        distances = self.distances(maps)
        cluster, separation = cluster_and_separation(distances, self._own(labels))
        mistakes = cross_entropy(similarity(distances) @ self.last_layer.detach().T, labels)
        return mistakes + CLUSTER_WEIGHT * cluster - SEPARATION_WEIGHT * separation

    def fit(self, lessons: Lessons) -> None:
        head: list[tuple[nn.Module | nn.Parameter, float]]
        head = [(self.add_on, ADD_ON_RATE), (self.prototypes, PROTOTYPE_RATE)]
        self._warm_up(lessons, head)
        lessons.train(
            "joint training",
            JOINT_EPOCHS * self.epochs,
            [*((part, rate / 3) for part, rate in head), (self.body, self.learning_rate)],
            lambda rows: self.loss(self.body(lessons.load(rows)), lessons.labels(rows)),
        )
        self.push(lessons)
        rows = lessons.sample(LAST_LAYER_VIEWS_PER_CLASS * len(self.last_layer))
        self.fit_last_layer(lessons, rows, LAST_LAYER_STEPS, LAST_LAYER_RATE)

    def _warm_up(self, lessons: Lessons, head: list[tuple[nn.Module | nn.Parameter, float]]) -> None:
        rows = np.sort(lessons.sample(max(MIN_WARM_UP_VIEWS, WARM_UP_VIEWS_PER_CLASS * len(self.last_layer))))
        body = for_sweeps(self.body, lessons.hardware)
        with torch.no_grad(), lessons.hardware.autocast():
            parts = [body(lessons.load(batch)).half() for batch in lessons.sweep(rows, "looking")]
        maps = torch.cat(parts)
        del parts, body
        if self.start == "principal":
            with drawing(lessons.seed):
                self._start_from_principal_axes(maps)
        self._start_from_patches(maps, lessons.labels(rows), lessons.rng)

        def loss(batch: Indices) -> Tensor:
            return self.loss(maps[np.searchsorted(rows, batch)].float(), lessons.labels(batch))

        lessons.train("warming up", WARM_UP_EPOCHS * self.epochs, head, loss, rows)

    @torch.no_grad()
    def _start_from_principal_axes(self, maps: Tensor) -> None:
        """Start the add-on as a projection onto the directions in which whole images differ most.

        A random one drowns those in what differs from patch to patch, and then z tells little but the class.
        """
        pooled = standardise(maps.mean((2, 3), dtype=torch.float32))
        axes = torch.svd_lowrank(pooled - pooled.mean(0), min(CHANNELS // 2, *pooled.shape), niter=3)[2]
        some = maps[:: -(-len(maps) // STARTING_VIEWS)]
        positions = standardise(some.float().flatten(2).mT).flatten(0, 1)
        mean = positions.mean(0)
        spread = ((positions - mean) @ axes).std(0)
        # Scaled up, an axis of almost no spread would carry only rounding errors.
        kept = spread > (FAINTEST_AXIS * spread.mean()).clamp(min=1e-6)
        if not kept.any():
            return
        axes, spread = axes[:, kept], spread[kept]
        # Half way to whitening, at an overall spread of 1.
        axes = pad(axes / (spread * spread.mean()).sqrt(), (0, CHANNELS // 2 - axes.shape[1]))
        # Each axis passes the ReLU twice, once negated, so that nothing is lost there.
        first, second = (layer for layer in self.add_on if isinstance(layer, nn.Linear))
        first.weight.copy_(torch.cat([axes.T, -axes.T]))
        first.bias.copy_(-first.weight @ mean)
        mixing = nn.init.orthogonal_(torch.empty(CHANNELS, CHANNELS // 2), gain=2**0.5)
        second.weight.copy_(torch.cat([mixing, -mixing], 1))
        second.bias.zero_()

    @torch.no_grad()
    def _start_from_patches(self, maps: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
        """Start a class's prototypes in unlike groups of its patches: those that best mark the class."""
        everyone = self.patches(maps[rng.permutation(len(maps))[:STARTING_VIEWS]].float())
        for owner in self.owners.unique():
            views = rng.permutation(np.flatnonzero((labels == owner).cpu()))[:STARTING_VIEWS_PER_CLASS]
            own = self.patches(maps[views].float())
            count, patches = int((self.owners == owner).sum()), own.flatten(0, 1).cpu().unique(dim=0)
            groups = min(max(count, MIN_GROUPS), len(patches))
            centres = torch.from_numpy(
                find_centres(patches.numpy(), groups, int(rng.integers(2**31)), tries=1)
            )
            starts = patches[torch.cdist(centres, patches).argmin(1)].to(own)
            near, far = (squared_distances(some, starts).amin(1).mean(0) for some in (own, everyone))
            self.prototypes[self.owners == owner] = starts[
                (near / far.clamp(min=1e-9)).argsort()[torch.arange(count) % len(starts)]
            ]

    @torch.no_grad()
    def push(self, lessons: Lessons) -> None:
        """Move each prototype onto the nearest patch of an unaugmented training image of its class."""
        nearest = torch.full_like(self.prototypes[:, 0], torch.inf)
        pushed, body = self.prototypes.clone(), for_sweeps(self.body, lessons.hardware)
        for rows in lessons.sweep(lessons.plain_rows, "pushing prototypes"):
            # In the precision of later use, or a prototype would differ from its patch by the rounding.
            with lessons.hardware.autocast():
                patches = self.patches(body(lessons.load(rows))).float()
            foreign = ~self._own(lessons.labels(rows))[:, None]
            distances = squared_distances(patches, self.prototypes).masked_fill(foreign, torch.inf)
            distance, place = distances.flatten(0, 1).min(0)
            image, patch = place // patches.shape[1], place % patches.shape[1]
            closer = distance < nearest
            nearest[closer] = distance[closer]
            pushed[closer] = patches[image, patch][closer]
            self.sources[closer] = torch.stack([torch.from_numpy(rows).to(image)[image], patch], 1)[closer]
        self.prototypes.copy_(pushed)

    def fit_last_layer(self, lessons: Lessons, rows: Indices, steps: int, rate: float) -> None:
        body = for_sweeps(self.body, lessons.hardware)
        with torch.no_grad(), lessons.hardware.autocast():
            maps = (body(lessons.load(batch)) for batch in lessons.sweep(rows, "last layer"))
            seen = torch.cat([similarity(self.distances(each)) for each in maps])
        labels = lessons.labels(rows)
        foreign = ~self._own(torch.arange(len(self.last_layer), device=labels.device))
        optimiser = Adam([{"params": [self.last_layer], "lr": rate}])
        for _ in range(steps):
            # With the views last, the softmax is vectorised over them.
            mistakes = cross_entropy((self.last_layer @ seen.T)[None], labels[None])
            (mistakes + L1_WEIGHT * (self.last_layer * foreign).abs().sum()).backward()
            optimiser.step()
            optimiser.zero_grad()

    def _own(self, labels: Tensor) -> Tensor:
        """[B, K]: whether each prototype belongs to each label."""
        return labels[:, None] == self.owners
