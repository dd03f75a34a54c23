"""Stop a run from a callback, then extend it until validation stops improving."""

from refpop.runners.api import Callback, train


class GoodEnough(Callback):
    def on_step(self, step, points):
        if step <= 50 and points.get("all/validation_accuracy", 0) > 0.3:
            print(f"Stopping {' and '.join(self.agents)} at step {step}")
            self.stop()


if __name__ == "__main__":
    keys = {"callbacks": [GoodEnough()]}
    short = train("configs/quick.yaml", keys, quiet=True)
    print(f"{short.results['steps']} steps: accuracy {short.results['test']['accuracy']:.3f}")

    keys |= {"train.steps": 200, "train.patience": 1}
    longer = train("configs/quick.yaml", keys, out=short.folder.path, resume=True, quiet=True)
    print(f"{longer.results['steps']} steps: accuracy {longer.results['test']['accuracy']:.3f}")
