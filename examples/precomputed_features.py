"""Features in place of images: each agent sees its own array."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from refpop.runners.api import train

digits = load_digits()
sight = {"agents.a.encoder": "precomputed", "agents.b.encoder": {"type": "precomputed", "array": "top_half"}}
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "digits.npz")
    np.savez(file, features=digits.data, top_half=digits.data[:, :32], labels=digits.target)
    run = train("configs/quick.yaml", sight, data=file, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
