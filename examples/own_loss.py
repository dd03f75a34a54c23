"""Loss terms of your own. Each moves one role's weights, and gets a curve in TensorBoard."""

from refpop.runners.api import train


def brevity(outcome, weight=0.1):
    return weight * outcome.message.lengths


def modesty(outcome):
    """The receiver pays for being sure."""
    return 0.1 * outcome.output.softmax(-1).amax(-1)


if __name__ == "__main__":
    terms = {"agents.a.sender_losses": {"type": brevity, "weight": 0.3}, "agents.b.receiver_losses": modesty}
    run = train("configs/quick.yaml", terms, quiet=True)
    for name, scores in run.results["language"]["senders"].items():
        print(f"{name} says {scores['message_length']['value']:.1f} symbols")
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
