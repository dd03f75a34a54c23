"""Run modules of one shape as one module whose weights have a leading dimension over agents.

A class opts in with `stackable = True` in its own body, which promises that its maths works with that extra
dimension and that it keeps no buffers. Any other module runs alone, as itself.
"""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

M = TypeVar("M", bound=nn.Module)


class Trainee(Generic[M]):
    """A module, its trainable weights, and a key that it shares with those it can be stacked with."""

    def __init__(self, module: M, parts: Sequence[nn.Module]) -> None:
        """`parts` are the components within `module` that must all be stackable."""
        self.module = module
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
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
            with torch.no_grad():
                alike = zip(*(member.weights for member in members), strict=True)
                self.weights = [torch.stack(weights).requires_grad_() for weights in alike]
            self.module = _with_weights(first.module, iter(self.weights))

    def enter(self, values: Tensor) -> Tensor:
        return values if len(self.members) > 1 else values.squeeze(0)

    def leave(self, values: Tensor) -> Tensor:
        return values if len(self.members) > 1 else values[None]

    def hand_out_gradients(self, most: float) -> Tensor:
        """After a backward pass, clip each member's gradient to norm `most`. Returns the norms before."""
        count = len(self.members)
        used = {place: weight.grad for place, weight in enumerate(self.weights) if weight.grad is not None}
        if not used:
            return torch.zeros(0)
        rows = [gradient.view(count, -1) for gradient in used.values()]
        norms: Tensor = vector_norm(torch.stack([vector_norm(row, dim=1) for row in rows]), dim=0)
        factors = (most / norms[:, None]).clamp(max=1)
        for row in rows:
            row *= factors
        for place, gradients in used.items() if count > 1 else ():
            for member, gradient in zip(self.members, gradients.unbind(), strict=True):
                weight = member.weights[place]
                weight.grad = gradient if weight.grad is None else weight.grad + gradient
        return norms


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
