"""The embedding speaker's LSTM, a game at a time, and its gradients from the very steps that were played.

`nn.LSTM` would go through each game twice, to play and to learn, and is slow at single steps. Here episodes
are columns, so that each gate is contiguous. And tanh(x) is taken as 2 sigmoid(2x) - 1, which is three times
quicker, so the candidate's weights and the cell are kept doubled.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# By gate, in `nn.LSTM`'s order: admit, keep, candidate, show.
DOUBLING, UNDOING = (1.0, 1.0, 2.0, 1.0), (1.0, 0.5, 2.0, 1.0)


class _Step(NamedTuple):
    inputs: Tensor
    gates: Tensor
    admit: Tensor
    keep: Tensor
    show: Tensor
    candidate: Tensor
    cell_before: Tensor
    squashed: Tensor


class EpisodeMemory:
    def __init__(self, reading: Tensor, lstm: nn.LSTM, episodes: int, learning: bool) -> None:
        """A game enters as its attribute's row of `reading`, times its reward."""
        self.hidden, self.learning = lstm.hidden_size, learning
        layers: Any = lstm.all_weights
        with torch.set_grad_enabled(learning):
            joined = [torch.column_stack([*layer[:2], layer[2] + layer[3]]) for layer in layers]
            self._tracked = [reading.T.contiguous(), *(self._by_gate(DOUBLING) * each for each in joined)]
        self._reading, *self._weights = (each.detach() for each in self._tracked)
        self._ones, self._minus_one = torch.ones(1, episodes), torch.tensor(-1.0)
        self._blank = torch.zeros(self.hidden, episodes)
        self._states = [(self._blank, self._blank)] * len(layers)
        self._games: list[tuple[Tensor, Tensor, list[_Step]]] = []
        self._outputs = [self._blank]

    def add(self, attributes: Tensor, rewards: Tensor) -> Tensor:
        """The embeddings [B, E] after one more game in each episode."""
        signal, steps = self._reading.index_select(1, attributes).mul_(rewards), []
        for layer, (weights, (output, before)) in enumerate(zip(self._weights, self._states, strict=True)):
            inputs = torch.cat([signal, output, self._ones])
            gates = weights.mm(inputs).sigmoid_()
            admit, keep, candidate, show = gates.chunk(4)
            candidate = self._minus_one.add(candidate, alpha=2)
            cell = (keep * before).addcmul_(admit, candidate, value=2)
            squashed = self._minus_one.add(cell.sigmoid(), alpha=2)
            signal = show * squashed
            self._states[layer] = signal, cell
            steps.append(_Step(inputs, gates, admit, keep, show, candidate, before, squashed))
        if self.learning:
            self._games.append((attributes, rewards, steps))
            self._outputs.append(signal)
        return signal.T

    def embeddings(self) -> Tensor:
        """[T + 1, B, E]: from before each game and after the last, with gradients. Only while `learning`."""
        outputs: Tensor = _Played.apply(self, *self._tracked)
        return outputs.mT

    def _by_gate(self, factors: tuple[float, ...]) -> Tensor:
        return torch.tensor(factors).repeat_interleave(self.hidden)[:, None]

    def _gradients(self, of_outputs: Tensor) -> tuple[Tensor, ...]:
        aten, undoing, layers = torch.ops.aten, self._by_gate(UNDOING), range(len(self._weights))
        back = [(undoing * weights[:, :-1]).T.contiguous() for weights in self._weights]
        of_reading, *of_weights = map(torch.zeros_like, self._tracked)
        carried = [(self._blank, self._blank)] * len(layers)
        of_gates = torch.empty(4 * self.hidden, self._blank.shape[1])
        of_admit, of_keep, of_candidate, of_show = of_gates.chunk(4)
        for (attributes, rewards, steps), of_signal in zip(
            reversed(self._games), reversed(of_outputs.contiguous().unbind()[1:]), strict=True
        ):
            for layer in reversed(layers):
                step, (of_output, of_cell) = steps[layer], carried[layer]
                of_output = of_output + of_signal
                of_cell = aten.tanh_backward.default(of_output, step.squashed).mul_(step.show).add_(of_cell)
                torch.mul(of_cell, step.candidate, out=of_admit)
                torch.mul(of_cell, step.cell_before, out=of_keep)
                torch.mul(of_cell, step.admit, out=of_candidate)
                torch.mul(of_output, step.squashed, out=of_show)
                aten.sigmoid_backward.grad_input(of_gates, step.gates, grad_input=of_gates)
                of_weights[layer].addmm_(of_gates, step.inputs.T)
                of_signal, of_output = back[layer].mm(of_gates).chunk(2)
                carried[layer] = of_output, of_cell.mul_(step.keep)
            of_reading.index_add_(1, attributes, of_signal * rewards)
        return of_reading, *(undoing * each for each in of_weights)


class _Played(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, memory: EpisodeMemory, *_weights: Tensor) -> Tensor:
        ctx.memory = memory
        return torch.stack(memory._outputs)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.memory._gradients(*of_outputs)
