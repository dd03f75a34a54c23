"""A sender of your own: one linear map gives every position's logits at once."""

import torch
from torch import nn

from refpop.agents.senders import Sender, Utterance
from refpop.runners.api import train


class AllAtOnce(Sender):
    def __init__(self, features, channel):
        super().__init__()
        self.length = channel.max_length
        self.speak = nn.Linear(features, channel.max_length * channel.vocab_size)

    def forward(self, features, choose):
        logits = 4 * self.speak(features).unflatten(-1, (self.length, -1))
        return Utterance(torch.stack([choose(position) for position in logits.unbind(-2)], -2), logits)


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"agents.a.sender": AllAtOnce}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
