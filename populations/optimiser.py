"""AdamW for a population, in which any role can be updated on its own, and so on any thread."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Rates(NamedTuple):
    learning: float  # at its peak
    decay: float


class AdamW:
    def __init__(self, rates: Mapping[Tensor, Rates]) -> None:
        self._rates = rates
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        # A checkpoint numbers the weights by rate, and then in order.
        order = {rate: index for index, rate in enumerate(dict.fromkeys(rates.values()))}
        self.weights = sorted(rates, key=lambda weight: order[rates[weight]])

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], rate_factor: float) -> None:
        """Uses up their gradients. A weight that has none stays as it is, and so do its moments."""
        by_rate: dict[Rates, list[Tensor]] = {}
        for weight in (weight for weight in weights if weight.grad is not None):
            by_rate.setdefault(self._rates[weight], []).append(weight)
            if weight not in self.state:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
        for rate, alike in by_rate.items():
            gradients: Any = [weight.grad for weight in alike]
            states = [self.state[weight] for weight in alike]
            first, second, steps = (
                [state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")
            )
            adamw(
                alike, gradients, first, second, [], steps, fused=True, amsgrad=False, beta1=0.9, beta2=0.999,
                lr=rate.learning * rate_factor, weight_decay=rate.decay, eps=1e-8, maximize=False,
            )  # fmt: skip
            for weight in alike:
                weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": {
                index: self.state[weight] for index, weight in enumerate(self.weights) if weight in self.state
            }
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        weights = {index: self.weights[index] for index in saved["state"]}
        self.state = {
            weight: {name: value.to(weight.device) for name, value in saved["state"][index].items()}
            for index, weight in weights.items()
        }
