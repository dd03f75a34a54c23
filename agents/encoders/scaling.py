"""From an encoder's z and z' to what its agent is fed."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from refpop.agents.encoders.weights import reading
from refpop.agents.perception import Percept


@dataclass(frozen=True)
class ScalingOptions:
    """What an agent wants of its encoder."""

    components: int | None = None  # principal components of z, or all of it
    standardise: bool = True
    concepts: bool = False  # whether it is given z' too


class Scaling(nn.Module):
    """Standardises each feature, then keeps the leading principal components, or with None, every feature.

    It is linear, so an agent still starts from a linear map of z. A few components learn faster and
    generalise better than thousands of features, and they give different encoders one shape. Concept
    scores are all divided by one number, so that the most active stays the most active.
    """

    mean: Tensor
    spread: Tensor
    axes: Tensor | None
    concept_spread: Tensor | None
    ceiling: Tensor | None  # if set, each feature is first cut off there

    def __init__(self, features: int, components: int | None, concepts: int = 0) -> None:
        super().__init__()
        self.width, self.concepts = min(features, components or features), concepts
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("axes", torch.zeros(features, self.width) if components else None)
        self.register_buffer("concept_spread", torch.ones(concepts) if concepts else None)
        self.register_buffer("ceiling", None)

    @classmethod
    def load(cls, path: Path) -> "Scaling":
        with reading(path):
            saved = load_file(path)
            components = saved["axes"].shape[1] if "axes" in saved else None
            scaling = cls(len(saved["mean"]), components, len(saved.get("concept_spread", ())))
            scaling.ceiling = saved.get("ceiling")
            scaling.load_state_dict(saved)
        return scaling

    def forward(self, features: Tensor, concepts: Tensor | None = None) -> Percept:
        standard = (self._capped(features) - self.mean) / self.spread
        return Percept(
            standard if self.axes is None else standard @ self.axes,
            None if concepts is None or self.concept_spread is None else concepts / self.concept_spread,
        )

    def fit(self, features: Tensor, concepts: Tensor | None = None, standardise: bool = True) -> None:
        """Both come from training views only."""
        features = self._capped(features)
        if standardise:
            spread, self.mean = torch.std_mean(features, 0)
            # A feature that hardly varies in training must not explode on other images.
            self.spread = spread.clamp(min=0.05 * _divisor(spread.mean()))
            if self.concept_spread is not None and concepts is not None:
                self.concept_spread.fill_(_divisor(concepts.square().mean().sqrt()))
        if self.axes is not None:
            standard = (features - self.mean) / self.spread
            axes = torch.svd_lowrank(standard, min(self.width, len(standard)), niter=3)[2]
            axes = nn.functional.pad(axes, (0, self.width - axes.shape[1]))
            self.axes = axes / _divisor((standard @ axes).std())

    def _capped(self, features: Tensor) -> Tensor:
        return features if self.ceiling is None else features.minimum(self.ceiling)


def _divisor(spread: Tensor) -> float:
    """What does not vary at all is not scaled up."""
    return float(spread) if spread > 1e-12 else 1.0
