"""Logging of your own. For Weights & Biases, `on_step` would be `wandb.log(points, step=step)`."""

from refpop.runners.api import Callback, train


class Printer(Callback):
    def on_step(self, step, points):
        if "all/validation_accuracy" in points:
            print(f"step {step}: accuracy {points['all/validation_accuracy']:.3f}")


if __name__ == "__main__":
    train("configs/quick.yaml", {"callbacks": [Printer()]}, quiet=True)
