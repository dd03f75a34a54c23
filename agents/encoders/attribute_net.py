"""The perception module of the attribute game."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, layer_norm

from refpop.agents.encoders.base import Body, Encoding
from refpop.agents.encoders.convnet import HEAD_RATE_TIMES_WIDTH, ConvNet
from refpop.agents.encoders.lessons import Lessons
from refpop.datasets.imageset import Indices


class AttributeNet(ConvNet):
    """z is a score in 0..1 for each attribute. It learns the classes alongside, as a ConvNet does."""

    def __init__(
        self, body: Body, classes: int, *, attributes: int, epochs: float, learning_rate: float
    ) -> None:
        super().__init__(body, classes, epochs=epochs, learning_rate=learning_rate)
        self.attribute_head = nn.Linear(body.width, attributes)

    def forward(self, inputs: Tensor) -> Encoding:
        attributes, classes = self._logits(inputs)
        return Encoding(attributes.float().sigmoid(), None, classes)

    def fit(self, lessons: Lessons) -> None:
        # Starting at each attribute's base rate leaves the few updates for what differs between images.
        base_rates = lessons.attributes(lessons.plain_rows).nanmean(0).nan_to_num(0.5)
        self.attribute_head.bias.data = torch.logit(base_rates, 0.01)
        super().fit(lessons)

    def rates(self) -> list[tuple[nn.Module, float]]:
        return [*super().rates(), (self.attribute_head, HEAD_RATE_TIMES_WIDTH / self.head.in_features)]

    def loss(self, lessons: Lessons, rows: Indices) -> Tensor:
        (attributes, classes), labels = self._logits(lessons.load(rows)), lessons.attributes(rows)
        wrong = binary_cross_entropy_with_logits(attributes, labels.nan_to_num(), ~labels.isnan())
        return wrong + 0.1 * cross_entropy(classes, lessons.labels(rows))

    def _logits(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.body(inputs).mean((2, 3))
        pooled = layer_norm(pooled, pooled.shape[1:])
        return self.attribute_head(pooled), self.head(pooled)
