"""A classifier with a Concept Whitening layer, whose concepts are classes."""

import itertools
from typing import Annotated

import torch
from torch import Tensor, nn

from refpop.agents.encoders.base import Body, Encoding
from refpop.agents.encoders.convnet import ConvNet, Epochs, Rate
from refpop.agents.encoders.lessons import Lessons
from refpop.agents.encoders.whitening import WhiteningLayer
from refpop.common.errors import InputError
from refpop.common.options import Count
from refpop.datasets.imageset import Indices

BATCHES_BETWEEN_ALIGNMENTS = 30
MIN_ALIGNMENT_VIEWS = 240
ALIGNMENT_VIEWS_PER_CONCEPT = 24
JOINT_SHARE = 0.4


class ConceptWhitening(ConvNet):
    """z is the pooled feature map. z' is the layer's first axes, summed over positions."""

    side_by_side = True

    def __init__(
        self,
        body: Body,
        classes: int,
        *,
        concepts: Annotated[
            Count | None,
            "Aligned axes, one for each of the first training classes. By default, all classes that fit.",
        ] = None,
        epochs: Epochs = 1.0,
        learning_rate: Rate = 3e-4,
    ) -> None:
        super().__init__(body, classes, epochs=epochs, learning_rate=learning_rate)
        _insert_layer(body.last_block)
        most = min(classes, len(self.layer.weight))
        self.concepts = concepts or most
        if self.concepts > most:
            raise InputError(
                f"encoder.concepts: Concept Whitening aligns one axis to each class, and there are {classes} "
                f"training classes and {len(self.layer.weight)} axes; use {most} or fewer, not {concepts}"
            )

    @property
    def layer(self) -> WhiteningLayer:
        return next(module for module in self.body.modules() if isinstance(module, WhiteningLayer))

    def forward(self, inputs: Tensor) -> Encoding:
        encoding = super().forward(inputs)
        return encoding._replace(concepts=self.layer.axes[:, : self.concepts].sum((2, 3)))

    def concept_classes(self) -> Tensor:
        return torch.arange(self.concepts)

    def fit(self, lessons: Lessons) -> None:
        """Train through the layer; then fix what feeds it, align it for good, and let the rest adapt."""
        batches = itertools.count()

        def joint_loss(rows: Indices) -> Tensor:
            if next(batches) % BATCHES_BETWEEN_ALIGNMENTS == 0:
                self.align(lessons)
            self.layer.train()
            return self.loss(lessons, rows)

        lessons.train("whitening", JOINT_SHARE * self.epochs, self.rates(), joint_loss)
        self.align(lessons)
        for module in itertools.takewhile(lambda module: module is not self.layer, self.body.modules()):
            for weight in module.parameters(recurse=False):
                weight.requires_grad_(False)
        rest = (1 - JOINT_SHARE) * self.epochs
        lessons.train("classifying", rest, self.rates(), lambda rows: self.loss(lessons, rows))

    def align(self, lessons: Lessons) -> None:
        rows = lessons.sample(max(MIN_ALIGNMENT_VIEWS, ALIGNMENT_VIEWS_PER_CONCEPT * self.head.out_features))
        seen: list[Tensor] = []
        self.layer.eval()
        with self.layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])), torch.no_grad():
            for batch in lessons.sweep(rows, "aligning concepts"):
                self.body(lessons.load(batch))
        with torch.autocast(lessons.hardware.device.type, enabled=False):
            maps = torch.cat(seen).float()
            self.layer.calibrate(maps)
            lessons.check_finite(self.layer.whitening)
            self.layer.align(maps, lessons.labels(rows), self.concepts)


def _insert_layer(block: nn.Module) -> None:
    """Replace the batch norm after the block's first convolution, or follow that convolution if none does."""
    leaves = [item for item in block.named_modules() if isinstance(item[1], nn.Conv2d | nn.BatchNorm2d)]
    for (name, module), (next_name, following) in itertools.pairwise([*leaves, ("", block)]):
        if isinstance(module, nn.Conv2d):
            layer = WhiteningLayer(module.out_channels)
            if isinstance(following, nn.BatchNorm2d):
                layer.weight, layer.bias = following.weight, following.bias
                # Some of timm's batch norms have their activation built in.
                block.set_submodule(next_name, nn.Sequential(layer, getattr(following, "act", nn.Identity())))
            else:
                block.set_submodule(name, nn.Sequential(module, layer))
            return
    raise InputError("vision.backbone: Concept Whitening needs a convolutional backbone, such as resnet50")
