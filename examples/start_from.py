"""A trained agent is taken into a new run, where it is frozen and a fresh one learns its language."""

from refpop.runners.api import train

first = train("configs/quick.yaml", quiet=True)
agents = [
    {"name": "teacher", "start_from": {"run": first.folder.path, "agent": "a"}, "update_probability": 0},
    {"name": "b"},
]
second = train("configs/quick.yaml", {"agents": agents}, quiet=True)
print(f"accuracy {second.results['test']['accuracy']:.3f}")
