"""An encoder of your own: max-pooled features, trained as a classifier."""

from torch import nn
from torch.nn.functional import cross_entropy

from refpop.agents.encoders.base import Encoder, Encoding
from refpop.runners.api import train


class MaxPooled(Encoder):
    def __init__(self, body, classes, epochs=1):
        super().__init__()
        self.body, self.head, self.epochs = body.network, nn.Linear(body.width, classes), epochs

    def forward(self, inputs):
        features = self.body(inputs).amax((2, 3))
        return Encoding(features, concepts=None, logits=self.head(features))

    def fit(self, lessons):
        def loss(rows):
            return cross_entropy(self(lessons.load(rows)).logits, lessons.labels(rows))

        lessons.train("classifying", self.epochs, [(self.body, 3e-4), (self.head, 1e-2)], loss)


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"agents.a.encoder": {"type": MaxPooled, "epochs": 2}}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
