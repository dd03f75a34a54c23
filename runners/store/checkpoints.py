"""Weights and an optimiser's state as safetensors, a format that cannot hold code."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from refpop.agents.agent import Agent
from refpop.agents.encoders.weights import reading
from refpop.populations.optimiser import AdamW
from refpop.runners.store.folder import write_atomically


def weights_of(agents: Iterable[Agent]) -> nn.Module:
    """Under names like `0.speaker.sender.start.weight`. Numbers stand in for users' names."""
    return nn.ModuleDict({str(agent.number): nn.ModuleDict(agent.modules()) for agent in agents})


def save_checkpoint(
    path: Path,
    module: nn.Module,
    marks: Mapping[str, Any],
    optimiser: torch.optim.Optimizer | AdamW | None = None,
) -> None:
    """`marks` are numbers, or lists of them, to keep with the weights, such as the step."""
    tensors = {f"agents.{name}": value for name, value in module.state_dict().items()}
    tensors |= {f"marks.{name}": torch.tensor(value, dtype=torch.float64) for name, value in marks.items()}
    for index, state in (optimiser.state_dict()["state"] if optimiser else {}).items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    write_atomically(path, save({name: value.to("cpu", copy=True) for name, value in tensors.items()}))


def load_checkpoint(
    path: Path, module: nn.Module, optimiser: torch.optim.Optimizer | AdamW | None = None
) -> dict[str, Any]:
    """Load those weights that `module` has, and the optimiser's state. Returns the marks."""
    sections: dict[str, dict[str, Tensor]] = {"agents": {}, "marks": {}, "optimiser": {}}
    with reading(path):
        for name, value in load(path.read_bytes()).items():
            section, _, rest = name.partition(".")
            sections[section][rest] = value
        module.load_state_dict({name: sections["agents"][name] for name in module.state_dict()})
    if optimiser:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in sections["optimiser"].items():
            index, _, key = name.partition(".")
            state.setdefault(int(index), {})[key] = value.clone()
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return {name: value.tolist() for name, value in sections["marks"].items()}
