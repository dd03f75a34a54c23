"""An LSTM cell with a hand-written backward pass, for one agent or a stack of them.

Inside, the batch is the last dimension. That makes each gate one contiguous block, and it is the layout in
which the matrix products run fastest on CPUs.
"""

from typing import Any

import torch
from torch import Tensor

from refpop.agents.layers import Cell, State, uniform

aten = torch.ops.aten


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
        """Returns (output, memory, weight). Handing the weight on lets all steps add to one gradient."""
        output, memory, *handed_on = state
        weight = handed_on[0] if handed_on else self.weight
        if torch.is_autocast_enabled(inputs.device.type):
            weight = weight.to(torch.get_autocast_dtype(inputs.device.type))
        stepped: State = _Step.apply(inputs, output, memory, weight)
        return stepped

    def summed_outputs(self, sequence: Tensor) -> Tensor:
        if self.weight.ndim > 2 or sequence.device.type != "cpu":
            return super().summed_outputs(sequence)
        # For one agent and a known sequence, torch has a fused CPU kernel.
        write, keep, reveal, proposal = self.weight.chunk(4)
        *matrices, bias = torch.cat([write, keep, proposal, reveal]).split(
            [sequence.shape[-1], self.hidden, 1], 1
        )
        weights = [*(matrix.contiguous() for matrix in matrices), *[bias[:, 0] / 2] * 2]
        zeros = [sequence.new_zeros(1, len(sequence), self.hidden)] * 2
        with torch.autocast("cpu", enabled=False):
            outputs = torch.lstm(
                sequence.transpose(0, 1),
                zeros,
                [w.to(sequence.dtype) for w in weights],
                True,
                1,
                0,
                self.training,
                False,
                False,
            )[0]
        return outputs.sum(0)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, output: Tensor, memory: Tensor, weight: Tensor) -> State:
        ones = inputs.new_ones(*inputs.shape[:-2], 1, inputs.shape[-2])
        joined = torch.cat([inputs.mT, output.mT, ones], -2).to(weight.dtype)
        gates = weight @ joined
        write, keep, reveal, proposal = gates.chunk(4, -2)
        gates[..., : 3 * memory.shape[-1], :].sigmoid_()
        before = memory.mT.to(gates.dtype)
        after = (write * proposal.tanh_()).addcmul_(keep, before)
        squashed = after.tanh()
        ctx.save_for_backward(weight, joined, gates, before, squashed)
        ctx.set_materialize_grads(False)
        return (reveal * squashed).mT, after.mT, weight

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, to_output: Tensor | None, to_memory: Tensor | None, to_weight: Tensor | None
    ) -> State:
        weight, joined, gates, before, squashed = ctx.saved_tensors
        write, keep, reveal, proposal = gates.chunk(4, -2)
        hidden = before.shape[-2]
        to_output = torch.zeros_like(squashed) if to_output is None else to_output.mT.contiguous()
        to_after = aten.tanh_backward(to_output * reveal, squashed)
        if to_memory is not None:
            to_after += to_memory.mT

        to_gates = torch.empty_like(gates)
        to_write, to_keep, to_reveal, to_proposal = to_gates.chunk(4, -2)
        torch.mul(to_after, proposal, out=to_write)
        torch.mul(to_after, before, out=to_keep)
        torch.mul(to_output, squashed, out=to_reveal)
        to_sigmoids = to_gates[..., : 3 * hidden, :]
        aten.sigmoid_backward(to_sigmoids, gates[..., : 3 * hidden, :], grad_input=to_sigmoids)
        aten.tanh_backward(to_after * write, proposal, grad_input=to_proposal)

        if to_weight is None:
            to_weight = to_gates @ joined.mT
        else:
            (to_weight.addmm_ if weight.ndim == 2 else to_weight.baddbmm_)(to_gates, joined.mT)
        to_joined = (weight[..., :-1].mT @ to_gates).mT
        return to_joined[..., :-hidden], to_joined[..., -hidden:], to_after.mul_(keep).mT, to_weight
