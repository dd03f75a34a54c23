"""A player without weights: a script names up to four attributes, and a network learns to understand it."""

import numpy as np

from refpop.runners.api import train


def namer(attributes):
    """A scene's attributes are 0 or 1. Symbol 0 would end the message."""
    return np.resize(np.flatnonzero(attributes) % 19 + 1, 4)


if __name__ == "__main__":
    agents = [{"name": "script", "player": namer, "roles": "sender"}, {"name": "pupil", "roles": "receiver"}]
    run = train("configs/quick.yaml", {"agents": agents}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
