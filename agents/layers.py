"""Layers that serve one agent or a stack of them.

Alone, weights are matrices and inputs are [B, ...]. In a stack, both gain a leading dimension over agents.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

State = tuple[Tensor, ...]  # the output comes first
MINUS_ONE = torch.tensor(-1.0, device="cpu")


def uniform(rows: int, columns: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def standardise(values: Tensor) -> Tensor:
    return layer_norm(values, values.shape[-1:])


def tanh(values: Tensor) -> Tensor:
    """On a CPU, torch's sigmoid is three times as fast as its tanh. bf16 lacks the digits for the detour."""
    if values.is_cpu and values.dtype == torch.float32:
        return MINUS_ONE.add((values + values).sigmoid_(), alpha=2)
    return values.tanh()


def product(left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices, or two stacks of them. `@` would add several views to the backward pass."""
    return torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)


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


class LSTMCell(Cell):
    """The weight's rows are the write, keep, reveal and proposal gates. Its last column is the bias."""

    states = 2

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.weight = uniform(4 * hidden, inputs + hidden + 1, fan_in=inputs + hidden)
        with torch.no_grad():
            self.weight[:, -1] = 0
            self.weight[hidden : 2 * hidden, -1] = 1  # start by remembering

    def forward(self, inputs: Tensor, state: State) -> State:
        """Returns (output, memory) and what later steps can reuse."""
        output, memory, *prepared = state
        weight, ones = prepared or self._prepare(inputs)
        # Inside, the batch is the last dimension, which makes each gate one contiguous block.
        gates = product(weight, torch.cat([inputs.mT, output.mT, ones], -2)).sigmoid_()
        write, keep, reveal, proposal = gates.chunk(4, -2)
        memory = torch.addcmul(keep * memory.mT, write, MINUS_ONE.add(proposal, alpha=2))
        return (reveal * tanh(memory)).mT, memory.mT, weight, ones

    def _prepare(self, inputs: Tensor) -> State:
        """tanh(x) = 2 sigmoid(2x) - 1, so with the proposal's rows doubled, one sigmoid serves all gates."""
        rows = torch.arange(4 * self.hidden, device=inputs.device)[:, None]
        weight = self.weight * (1.0 + (rows >= 3 * self.hidden))
        if torch.is_autocast_enabled(device := inputs.device.type):
            weight = weight.to(torch.get_autocast_dtype(device))
        return weight, inputs.new_ones(*inputs.shape[:-2], 1, inputs.shape[-2])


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
        proposal = tanh(torch.addcmul(proposal, (reset + state_reset).sigmoid(), recalled))
        return (torch.addcmul(proposal, (keep + state_keep).sigmoid(), state[0] - proposal),)
