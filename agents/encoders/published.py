"""The encoders as Garcia, Clouse and Butler (2022) trained them: plain heads and live batch norms."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from refpop.agents.encoders.base import Body
from refpop.agents.encoders.concept_whitening import BATCHES_BETWEEN_ALIGNMENTS, ConceptWhitening
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.encoders.lessons import BATCH_SIZE, Lessons
from refpop.agents.encoders.protopnet import ProtoPNet
from refpop.datasets.imageset import Indices

SGD = partial(torch.optim.SGD, momentum=0.9, weight_decay=1e-4)
HEAD_RATE, LAST_LAYER_RATE = 3e-3, 1e-4
# Of a ProtoPNet's 20 epochs, five warm up. The ConvNet that it starts from has five more, at its own rate.
FINE_TUNING_SHARE, FINE_TUNING_RATE, WARM_UP_SHARE = 0.25, 1e-2, 0.25


class PublishedConvNet(ConvNet):
    def classify(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(features)
        return logits

    def loss(self, lessons: Lessons, rows: Indices) -> Tensor:
        return cross_entropy(self(lessons.load(rows)).logits, lessons.labels(rows))

    def fit(self, lessons: Lessons) -> None:
        self.descend(lessons, partial(self.loss, lessons))

    def descend(self, lessons: Lessons, loss: Callable[[Indices], Tensor]) -> None:
        lessons.train("fine-tuning", self.epochs, [(self.train(), self.learning_rate)], loss, steady=SGD)
        self.eval()


class PublishedWhitening(PublishedConvNet, ConceptWhitening):
    def fit(self, lessons: Lessons) -> None:
        batches = itertools.count()

        def loss(rows: Indices) -> Tensor:
            if next(batches) % BATCHES_BETWEEN_ALIGNMENTS == 0:
                self.eval().align(lessons)
                self.train()
            return self.loss(lessons, rows)

        self.descend(lessons, loss)


class PublishedProtoPNet(ProtoPNet):
    def __init__(self, body: Body, classes: int, **options: Any) -> None:
        super().__init__(body, classes, **options)
        for layer in (part for part in self.add_on if isinstance(part, nn.Linear)):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(layer.bias)
        epochs = FINE_TUNING_SHARE * self.epochs
        # Not a submodule: it lends its training of our body, and is not saved.
        self._fine_tune = (PublishedConvNet(body, classes, epochs=epochs, learning_rate=FINE_TUNING_RATE),)

    def patches(self, maps: Tensor) -> Tensor:
        patches: Tensor = self.add_on(maps.flatten(2).mT)
        return patches

    def fit(self, lessons: Lessons) -> None:
        self._fine_tune[0].to(lessons.hardware.device).fit(lessons)

        def loss(rows: Indices) -> Tensor:
            return self.loss(self.body(lessons.load(rows)), lessons.labels(rows))

        rates: list[tuple[nn.Module | nn.Parameter, float]]
        rates = [(self.add_on, HEAD_RATE), (self.prototypes, HEAD_RATE)]
        self.train().body.requires_grad_(False)
        lessons.train("warming up", WARM_UP_SHARE * self.epochs, rates, loss, steady=torch.optim.Adam)
        rates.append((self.body.requires_grad_(), self.learning_rate))
        lessons.train(
            "joint training", (1 - WARM_UP_SHARE) * self.epochs, rates, loss, steady=torch.optim.Adam
        )
        self.eval().push(lessons)
        rows = lessons.views.training_rows
        self.fit_last_layer(lessons, rows, math.ceil(self.epochs * len(rows) / BATCH_SIZE), LAST_LAYER_RATE)


PUBLISHED = {ConvNet: PublishedConvNet, ProtoPNet: PublishedProtoPNet, ConceptWhitening: PublishedWhitening}
