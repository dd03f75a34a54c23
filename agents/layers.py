"""Layers that serve one agent or a stack of them.

Alone, weights are matrices and inputs are [B, ...]. In a stack, both gain a leading dimension over agents.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

State = tuple[Tensor, ...]  # the output comes first


def uniform(rows: int, columns: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def standardise(values: Tensor) -> Tensor:
    return layer_norm(values, values.shape[-1:])


class Affine(nn.Module):
    stackable = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = uniform(outputs, inputs, inputs)
        self.bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        add_product = torch.addmm if self.weight.ndim == 2 else torch.baddbmm
        return add_product(self.bias, self.weight, inputs.mT).mT


class Cell(nn.Module):
    """One step of a recurrent network: `cell(inputs, state)` is the next state."""

    states: int

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden

    def outputs(self, sequence: Tensor) -> list[Tensor]:
        """[..., B, L, I] to L times [..., B, H], from a state of zeros."""
        state = (sequence.new_zeros(*sequence.shape[:-2], self.hidden),) * self.states
        outputs: list[Tensor] = []
        for inputs in sequence.unbind(-2):
            state = self(inputs, state)
            outputs.append(state[0])
        return outputs

    def summed_outputs(self, sequence: Tensor) -> Tensor:
        first, *others = self.outputs(sequence)
        return sum(others, first)


class GRUCell(Cell):
    states = 1

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.from_input, self.from_state = Affine(inputs, 3 * hidden), Affine(hidden, 3 * hidden)
        with torch.no_grad():
            self.from_state.bias[hidden : 2 * hidden] = 1  # start by remembering

    def forward(self, inputs: Tensor, state: State) -> State:
        reset, keep, proposal = self.from_input(inputs).chunk(3, -1)
        state_reset, state_keep, recalled = self.from_state(state[0]).chunk(3, -1)
        proposal = torch.addcmul(proposal, (reset + state_reset).sigmoid(), recalled).tanh()
        return (torch.addcmul(proposal, (keep + state_keep).sigmoid(), state[0] - proposal),)
