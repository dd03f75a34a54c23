"""Run modules of one shape as one module whose weights have a leading dimension over agents.

A class opts in with `stackable = True` in its own body, which promises that its maths works with that extra
dimension. Any other module runs alone, as itself. So does one with a buffer, a hook or any other state that
cannot be compared.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from refpop.envs.channel import Channel

M = TypeVar("M", bound=nn.Module)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def opts_in(part: object) -> bool:
    return bool(vars(type(part)).get("stackable"))


def shape_of(module: nn.Module, parts: Sequence[nn.Module]) -> Hashable:
    """Equal for modules that differ only in their weights' values. All their `parts` must opt in."""
    settings = [
        (type(part), [item for item in vars(part).items() if item[0] not in _OF_EVERY_MODULE])
        for part in module.modules()
    ]
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    weights = list(module.parameters())
    shared = len(weights) < len(_weights(module))
    if hooked or shared or list(module.buffers()) or not all(weight.requires_grad for weight in weights):
        return id(module)
    if not (all(map(opts_in, parts)) and _is_plain(settings)):
        return id(module)
    kinds: tuple[type, ...] = tuple(kind for kind, _ in settings)
    return kinds, repr((settings, [weight.shape for weight in weights]))


def _is_plain(value: Any) -> bool:
    """Whether its text says all that there is to it."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | type | Channel | None)


class Stack(Generic[M]):
    """Modules of one shape, for one step. One module alone stands for itself, with no leading dimension."""

    def __init__(self, members: Sequence[M]) -> None:
        first = members[0]
        self.members, self.module = members, first if first.training else first.train()
        if len(members) == 1:
            self.weights: Sequence[Tensor] = [weight for weight in first.parameters() if weight.requires_grad]
            return
        self._own = [_weights(member) for member in members]
        with torch.no_grad():
            self.weights = [torch.stack(alike).requires_grad_() for alike in zip(*self._own, strict=True)]
        self.module = _with_weights(first, iter(self.weights))

    def hand_out_gradients(self, most: float) -> Tensor:
        """After a backward pass, clip each member's gradient to norm `most`. Returns the norms before."""
        count = len(self.members)
        used = {index: weight.grad for index, weight in enumerate(self.weights) if weight.grad is not None}
        if not used:
            return torch.zeros(0)
        rows = [gradient.reshape(count, -1) for gradient in used.values()]
        norms: Tensor = vector_norm(torch.stack([vector_norm(row, dim=1) for row in rows]), dim=0)
        factors = (most / norms).clamp(max=1)
        for gradient in used.values():
            gradient *= factors.view(-1, *[1] * (gradient.ndim - 1)) if count > 1 else factors[0]
        for index, gradients in used.items() if count > 1 else ():
            for own, gradient in zip(self._own, gradients.unbind(), strict=True):
                own[index].grad = gradient
        return norms


# Torch's own walks and copies of a module took a tenth of a small step, so these two read its dictionaries.
def _weights(module: nn.Module) -> list[Tensor]:
    own: list[Tensor] = [weight for weight in module._parameters.values() if weight is not None]
    return own + [
        weight for child in module._modules.values() if child is not None for weight in _weights(child)
    ]


def _with_weights(module: M, weights: Iterator[Tensor]) -> M:
    twin = object.__new__(type(module))
    vars(twin).update(
        vars(module),
        _parameters={
            name: None if own is None else next(weights) for name, own in module._parameters.items()
        },
        _modules={
            name: None if child is None else _with_weights(child, weights)
            for name, child in module._modules.items()
        },
    )
    return twin
