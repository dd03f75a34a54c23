"""A receiver of your own, to which word order means nothing."""

from torch import nn

from refpop.agents.receivers import Receiver
from refpop.runners.api import train


class BagOfWords(Receiver):
    def __init__(self, features, channel, hidden=32):
        super().__init__()
        self.words, self.look = nn.Linear(channel.vocab_size, hidden), nn.Linear(features, hidden)

    def read(self, message):
        return self.words(message.sum(-2))

    def see(self, features):
        return self.look(features)


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"agents.a.receiver": BagOfWords}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
