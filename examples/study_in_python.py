"""A study from a script or a notebook, with a part defined on the spot and the results as DataFrames."""

import numpy as np

from refpop.runners.api import study


def first_symbols(corpus):
    return len(set(corpus.messages[:, 0]))


rng, labels = np.random.default_rng(0), np.arange(360) % 12
np.savez(
    "clusters.npz", features=rng.normal(size=(12, 16))[labels] + rng.normal(0, 0.3, (360, 16)), labels=labels
)

base = {
    "game": {"max_length": 2},
    "train": {"steps": 60, "batch_size": 48, "learning_rate": 0.01},
    "agents": [{"name": "a", "count": 2}],
    "metrics": [first_symbols],
}
keys = {"base": base, "seeds": 2, "grid": {"game.vocab_size": [2, 12]}}
results = study(keys, data="clusters.npz", workers=1, quiet=True)

print(results.summary().query("metric in ['test_accuracy', 'first_symbols']"))
for size, accuracy in results.pairs().groupby("game.vocab_size")["accuracy"].mean().items():
    print(f"{size} symbols: accuracy {accuracy:.3f}")
