"""A pairing of your own: the first agent speaks to the others in turn, and they answer."""

from refpop.runners.api import train


def hub(step, senders, receivers, seed):
    centre, *others = senders
    other = others[step % len(others)]
    return [(centre, other), (other, centre)]


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"pairing": hub, "agents.b.count": 2}, quiet=True)
    test = run.results["test"]
    print(f"never met {test['never_met_accuracy']:.3f}, accuracy {test['trained_together_accuracy']:.3f}")
