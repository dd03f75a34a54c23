"""Layers that serve one agent or a stack of them.

Alone, weights are matrices and inputs are [B, ...]. In a stack, both gain a leading dimension over agents.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

CellKind = Literal["lstm", "gru"]
State = tuple[Tensor, ...]  # the output comes first


def add_product(addend: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    return (torch.addmm if weight.ndim == 2 else torch.baddbmm)(addend, inputs, weight)


def uniform(rows: int, columns: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def standardise(values: Tensor) -> Tensor:
    return layer_norm(values, values.shape[-1:])


class Affine(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = uniform(inputs, outputs, inputs)
        self.bias = nn.Parameter(torch.zeros(1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return add_product(self.bias, inputs, self.weight)


class LSTMCell(nn.Module):
    states = 2

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gates = Affine(inputs + hidden, 4 * hidden)
        with torch.no_grad():
            self.gates.bias[:, hidden : 2 * hidden] = 1  # start by remembering

    def forward(self, inputs: Tensor, state: State) -> State:
        output, memory = state
        write, keep, reveal, proposal = self.gates(torch.cat([inputs, output], -1)).chunk(4, -1)
        memory = keep.sigmoid() * memory + write.sigmoid() * proposal.tanh()
        return reveal.sigmoid() * memory.tanh(), memory


class GRUCell(nn.Module):
    states = 1

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input, self.from_state = Affine(inputs, 3 * hidden), Affine(hidden, 3 * hidden)
        with torch.no_grad():
            self.from_state.bias[:, hidden : 2 * hidden] = 1  # start by remembering

    def forward(self, inputs: Tensor, state: State) -> State:
        reset, keep, proposal = self.from_input(inputs).chunk(3, -1)
        state_reset, state_keep, recalled = self.from_state(state[0]).chunk(3, -1)
        proposal = torch.addcmul(proposal, (reset + state_reset).sigmoid(), recalled).tanh()
        return (torch.addcmul(proposal, (keep + state_keep).sigmoid(), state[0] - proposal),)


CELLS: dict[str, type[LSTMCell] | type[GRUCell]] = {"lstm": LSTMCell, "gru": GRUCell}
