"""Run modules of one shape as one module whose weights have a leading dimension over agents.

A class opts in with `stackable = True` in its own body, which promises that its maths works with that extra
dimension and that it keeps no buffers. Any other module runs alone, as itself.
"""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Trainee(Generic[M]):
    """A module whose weights are views of one flat vector, so the optimiser handles one tensor for it."""

    def __init__(self, module: M, parts: Sequence[nn.Module]) -> None:
        """`parts` are the components within `module` that must all be stackable."""
        self.module = module
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        self.flat = nn.utils.parameters_to_vector(self.weights).detach()
        nn.utils.vector_to_parameters(self.flat, self.weights)
        stackable = all(vars(type(part)).get("stackable") for part in parts)
        trains_whole = len(self.weights) == len(list(module.parameters()))
        self.shape: Hashable = _describe(module) if stackable and trains_whole else id(module)


def _describe(module: nn.Module) -> str:
    """Everything but the weights' values."""
    settings = [
        (type(part), {key: value for key, value in vars(part).items() if key[0] != "_" and key != "training"})
        for part in module.modules()
    ]
    return repr((settings, [weight.shape for weight in module.parameters()]))


class Stack(Generic[M]):
    """Trainees of one shape, for one step. `enter` and `leave` convert tensors [agents, ...] for `module`."""

    def __init__(self, members: Sequence[Trainee[M]]) -> None:
        self.members = members
        first = members[0]
        self.weights: Sequence[Tensor] = first.weights
        self.module = first.module.train()
        if len(members) > 1:
            columns = torch.stack([member.flat for member in members]).split(
                [w.numel() for w in first.weights], 1
            )
            self.weights = [
                column.unflatten(1, weight.shape).requires_grad_()
                for column, weight in zip(columns, first.weights, strict=True)
            ]
            self.module = _with_weights(first.module, iter(self.weights))

    def enter(self, values: Tensor) -> Tensor:
        return values if len(self.members) > 1 else values.squeeze(0)

    def leave(self, values: Tensor) -> Tensor:
        return values if len(self.members) > 1 else values[None]

    def rows(self, gradients: Sequence[Tensor]) -> Tensor:
        """The gradients of `weights` as one flat row for each member."""
        return torch.cat([gradient.reshape(len(self.members), -1) for gradient in gradients], 1)


def _with_weights(module: M, weights: Iterator[Tensor]) -> M:
    twin = copy.copy(module)
    vars(twin)["_parameters"] = {name: next(weights) for name, _ in module.named_parameters(recurse=False)}
    vars(twin)["_modules"] = {name: _with_weights(child, weights) for name, child in module.named_children()}
    return twin


def stacks_of(trainees: Sequence[Trainee[M]]) -> list[tuple[list[int], Stack[M]]]:
    """One stack for each shape, with the positions of its members in `trainees`."""
    groups: dict[Hashable, list[int]] = {}
    for position, trainee in enumerate(trainees):
        groups.setdefault(trainee.shape, []).append(position)
    return [(positions, Stack([trainees[i] for i in positions])) for positions in groups.values()]
