"""A learner that extends Reinforce and keeps its sampling: the baseline is a quantile of the costs."""

from typing import Annotated

from refpop.common.options import Share
from refpop.populations import Reinforce
from refpop.runners.api import train


class Ambitious(Reinforce):
    def __init__(self, quantile: Annotated[Share, "The share of games that beat it."] = 0.5, **options):
        super().__init__(**options)
        self.quantile = quantile

    def advantage(self, feedback):
        return (feedback.cost.quantile(self.quantile) - feedback.cost) / (feedback.cost.std() + 1e-6)


if __name__ == "__main__":
    learner = {"type": Ambitious, "quantile": 0.4, "entropy_bonus": 0.5}
    run = train("configs/quick.yaml", {"agents.a.learner": learner, "train.steps": 200}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
