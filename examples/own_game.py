"""A game of your own: the receiver sees nothing, and names the target's class from the message alone."""

from typing import Annotated

from torch import nn
from torch.nn.functional import cross_entropy

from refpop.common.options import Share
from refpop.populations import Game, Outcome
from refpop.runners.api import train


class Naming(Game):
    def __init__(self, items, smoothing: Annotated[Share, "Label smoothing."] = 0.0):
        super().__init__(items)
        self.classes, self.smoothing = int(items.labels.max()) + 1, smoothing

    def receiver_head(self, reading, features):
        return nn.Linear(reading, self.classes)

    def play(self, targets, sender, receiver):
        message = sender.describe(targets)
        logits, labels = receiver.head(receiver.read(message)), self.items.labels[targets]
        cost = cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)
        return Outcome(cost, logits.argmax(-1) == labels, message, logits, targets)

    def chance(self):
        """What always naming the commonest class wins."""
        labels = self.items.labels[self.items.splits["test"]]
        return int(labels.bincount().max()) / len(labels)


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"game.type": Naming, "game.smoothing": 0.1}, quiet=True)
    print(f"chance {run.results['chance']:.3f}, accuracy {run.results['test']['accuracy']:.3f}")
