"""Adam without `torch.optim.Optimizer`, whose first use imports the compiler and takes seconds."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Each group has `params` and an `lr`."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        self.param_groups: list[dict[str, Any]] = [
            group | {"params": list(group["params"])} for group in groups
        ]
        self._state = {
            weight: (
                torch.zeros_like(weight),
                torch.zeros_like(weight),
                torch.zeros((), device=weight.device),
            )
            for group in self.param_groups
            for weight in group["params"]
        }

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            weights: list[Tensor] = [weight for weight in group["params"] if weight.grad is not None]
            gradients: Any = [weight.grad for weight in weights]
            first, second, steps = ([self._state[weight][part] for weight in weights] for part in range(3))
            adam(
                weights, gradients, first, second, [], steps, fused=True, amsgrad=False, beta1=0.9,
                beta2=0.999, lr=group["lr"], weight_decay=0, eps=1e-8, maximize=False,
            )  # fmt: skip

    def zero_grad(self) -> None:
        for weight in self._state:
            weight.grad = None
