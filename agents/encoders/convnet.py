"""The plain encoder: a fine-tuned classifier."""

from typing import Annotated

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

from refpop.agents.encoders.base import Body, Encoder, Encoding
from refpop.agents.encoders.lessons import Lessons
from refpop.common.options import Positive
from refpop.datasets.imageset import Indices

# Adam moves each logit in proportion to the number of features, so the head's rate is this over that.
HEAD_RATE_TIMES_WIDTH = 4.0
Epochs = Annotated[Positive, "Passes over the training views. A pass is at least 40 batches of 32."]
Rate = Annotated[Positive, "For the backbone's weights."]


class ConvNet(Encoder):
    """z is the pooled feature map. There is no z'."""

    side_by_side = True

    def __init__(self, body: Body, classes: int, *, epochs: Epochs = 1.0, learning_rate: Rate = 3e-4) -> None:
        super().__init__()
        self.body = body.network
        self.head = nn.Linear(body.width, classes)
        self.epochs, self.learning_rate = epochs, learning_rate

    def forward(self, inputs: Tensor) -> Encoding:
        features = self.body(inputs).mean((2, 3))
        return Encoding(features, None, self.classify(features))

    def classify(self, features: Tensor) -> Tensor:
        # Backbones' features differ a hundredfold in scale; normalised, one learning rate serves them all.
        logits: Tensor = self.head(layer_norm(features, features.shape[1:]))
        return logits

    def fit(self, lessons: Lessons) -> None:
        lessons.train("classifying", self.epochs, self.rates(), lambda rows: self.loss(lessons, rows))

    def rates(self) -> list[tuple[nn.Module, float]]:
        return [(self.body, self.learning_rate), (self.head, HEAD_RATE_TIMES_WIDTH / self.head.in_features)]

    def loss(self, lessons: Lessons, rows: Indices) -> Tensor:
        return cross_entropy(self(lessons.load(rows)).logits, lessons.labels(rows), label_smoothing=0.1)
