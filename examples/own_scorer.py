"""A receiver that is no dot product: it scores each image by its distance from what the message evokes."""

import torch

from refpop.agents.receivers import RecurrentReceiver
from refpop.runners.api import train


class Nearest(RecurrentReceiver):
    def forward(self, message, features):
        return -torch.cdist(self.read(message).float(), 10 * self.see(features).float())


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"agents.a.receiver": {"type": Nearest, "hidden": 48}}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
