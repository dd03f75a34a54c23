"""The attribute game from Python, with a callback that stops it once the speaker does well enough."""

from refpop.runners.api import Callback, listeners


class GoodEnough(Callback):
    def on_step(self, step, points):
        if points["training_reward/epsilon_greedy"] > 0.6:
            self.stop()


small = {
    "data": {"max_classes": 4, "views": 1},
    "vision": {"image_size": 32},
    "perception": {"epochs": 1},
    "listeners": {"clusters": 3, "per_cluster": 10},
    "speaker": {"hidden": 8, "learning_rate": 0.03},
    "evaluation": {"practice_games": [1, 12], "episodes": 500, "cluster_episodes": 100},
    "policies": ["epsilon_greedy", "random"],
}
run = listeners(small, {"callbacks": [GoodEnough()]}, quiet=True)

print(run.rewards())
print(run.messages().head())
reward = run.results["policies"]["epsilon_greedy"]["reward"]["12"]
print(f"stopped after {run.results['steps']} updates, with accuracy {(1 + reward) / 2:.3f}")
