"""Agents' weights and the optimiser's state as safetensors, a format that cannot hold code."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from refpop.agents.agent import Agent
from refpop.agents.encoders.weights import reading
from refpop.runners.folder import write_atomically


def _roles(agents: Mapping[int, Agent]) -> nn.Module:
    """All weights under names like `0.speaker.sender.start.weight`. Places stand in for users' names."""
    return nn.ModuleDict({str(place): nn.ModuleDict(agent.roles()) for place, agent in agents.items()})


def save_checkpoint(
    path: Path,
    agents: Sequence[Agent],
    marks: dict[str, float],
    optimiser: torch.optim.Optimizer | None = None,
) -> None:
    """`marks` are numbers to keep with the weights, such as the step."""
    tensors = {
        f"agents.{name}": value for name, value in _roles(dict(enumerate(agents))).state_dict().items()
    }
    tensors |= {f"marks.{name}": torch.tensor(value, dtype=torch.float64) for name, value in marks.items()}
    for index, state in (optimiser.state_dict()["state"] if optimiser else {}).items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    write_atomically(path, save({name: value.to("cpu", copy=True) for name, value in tensors.items()}))


def load_checkpoint(
    path: Path, agents: Mapping[int, Agent], optimiser: torch.optim.Optimizer | None = None
) -> dict[str, float]:
    """Load into the agents, given by place, and the optimiser, and return the marks."""
    sections: dict[str, dict[str, Tensor]] = {"agents": {}, "marks": {}, "optimiser": {}}
    with reading(path):
        for name, value in load(path.read_bytes()).items():
            section, _, rest = name.partition(".")
            sections[section][rest] = value
        roles = _roles(agents)
        roles.load_state_dict({name: sections["agents"][name] for name in roles.state_dict()})
    if optimiser:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in sections["optimiser"].items():
            index, _, key = name.partition(".")
            state.setdefault(int(index), {})[key] = value.clone()
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return {name: float(value) for name, value in sections["marks"].items()}
