"""From an encoder's z to what its agent is fed."""

import torch
from torch import Tensor, nn


class Scaling(nn.Module):
    """Standardises each feature, then keeps the leading principal components, or with None, every feature.

    It is linear, so an agent still starts from a linear map of z. A few components learn faster and
    generalise better than thousands of features, and they give different encoders one shape.
    """

    mean: Tensor
    spread: Tensor
    axes: Tensor | None

    def __init__(self, features: int, components: int | None) -> None:
        super().__init__()
        self.width = min(features, components or features)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("axes", torch.zeros(features, self.width) if components else None)

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.spread
        return standard if self.axes is None else standard @ self.axes

    def fit(self, features: Tensor) -> None:
        """`features` come from training views only."""
        spread, self.mean = torch.std_mean(features, 0)
        # A feature that hardly varies in training must not explode on other images.
        self.spread = spread.clamp(min=0.05 * float(spread.mean()) + 1e-12)
        if self.axes is not None:
            standard = (features - self.mean) / self.spread
            axes = torch.svd_lowrank(standard, min(self.width, len(standard)), niter=3)[2]
            axes = nn.functional.pad(axes, (0, self.width - axes.shape[1]))
            self.axes = axes / (standard @ axes).std().clamp(min=1e-12)
