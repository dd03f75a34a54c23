"""What goes to the rank that plays a pair, and what comes back."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from refpop.agents.agent import Agent
from refpop.agents.scripts import ItemIndices
from refpop.envs.pairing import Pair

State = list[tuple[dict[str, Any], dict[str, Any]]]  # each part's buffers, and its other data
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def can_travel(agent: Agent) -> bool:
    """A script may remember anything, and a network's statistics are updated by each pair in turn."""
    counting = any(list(part.buffers(recurse=False)) for part in _foreign([agent.perception]))
    return not (counting or agent.on_rewards or isinstance(agent.perception, ItemIndices))


class Roles(NamedTuple):
    """Those of some pairs. Every rank lists them in the same order."""

    modules: list[nn.Module]
    weights: list[nn.Parameter]  # also those of their perceptions

    @classmethod
    def of(cls, agents: Sequence[Agent], pairs: Sequence[Pair]) -> "Roles":
        modules: list[Any] = [role for s, r in pairs for role in (agents[s].speaker, agents[r].receiver)]
        seeing = [agents[number].perception for pair in pairs for number in pair]
        return cls(modules, list(dict.fromkeys(w for each in modules + seeing for w in each.parameters())))

    def state(self) -> State:
        """All but the weights that users' parts may change as they play, such as a running baseline."""
        return [
            (
                dict(part._buffers),
                {k: v for k, v in vars(part).items() if k not in _OF_EVERY_MODULE and _is_data(v)},
            )
            for part in _foreign(self.modules)
        ]

    def load_state(self, state: State) -> None:
        for part, (buffers, data) in zip(_foreign(self.modules), state, strict=True):
            part._buffers.update(buffers)
            vars(part).update(data)

    @torch.no_grad()
    def load_weights(self, values: Sequence[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)
            weight.grad = None

    def add_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        """A perception may have played on several ranks. Weights that had no part are left without."""
        for weight, gradient in zip(self.weights, gradients, strict=True):
            if gradient is None:
                continue
            if weight.grad is not None:
                weight.grad += gradient
            else:  # the optimiser wants it laid out as the weight is
                weight.grad = gradient if weight.is_contiguous() else torch.empty_like(weight).copy_(gradient)


def _foreign(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Our own parts change nothing but their weights."""
    parts = (part for module in modules for part in module.modules())
    return [part for part in parts if not type(part).__module__.startswith("refpop.")]


def _is_data(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | deque):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    plain = int | float | str | Tensor | np.ndarray | np.generic | None
    return isinstance(value, plain) and not isinstance(value, nn.Parameter)
