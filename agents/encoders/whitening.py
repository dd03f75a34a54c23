"""The Concept Whitening layer (Chen, Bei and Rudin 2020)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, one_hot

NEWTON_ITERATIONS = 10
MOMENTUM = 0.1
ALIGNMENT_ITERATIONS = 5
# How much more a concept's pull counts than keeping the rotation as it was.
ALIGNMENT_STEP = 10.0


def whitening_matrix(covariance: Tensor) -> Tensor:
    """The inverse square root by Newton's iteration. Stopping early leaves the faintest directions faint."""
    identity = torch.eye(len(covariance), device=covariance.device)
    covariance = covariance + 1e-5 * identity
    trace = covariance.diagonal().sum()
    # The coupled form of P <- (3P - P^3 S) / 2, which does not amplify rounding errors.
    root, inverse_root = covariance / trace, identity
    for _ in range(NEWTON_ITERATIONS):
        correction = 1.5 * identity - 0.5 * inverse_root @ root
        root, inverse_root = root @ correction, correction @ inverse_root
    return inverse_root / trace.sqrt()


def concept_activation(axes: Tensor) -> Tensor:
    """[B, K, h, w] -> [B, K]: the mean of a 3x3 max-pool."""
    return max_pool2d(axes, 3, ceil_mode=True, padding=int(min(axes.shape[2:]) < 3)).mean((2, 3))


def turned(rotation: Tensor, pull: Tensor) -> Tensor:
    """The orthogonal matrix nearest to `rotation` [C, C] with `pull` [K, C] added to its first rows.

    Only the span of those axes and their pulls turns, so the SVD is of 2K dimensions at most. A full one
    is slower, and its hundreds of equal singular values can keep it from converging.
    """
    before = rotation.cpu().double()  # not every accelerator has float64
    axes, pulls = torch.eye(len(before), len(pull), dtype=before.dtype), before @ pull.cpu().double().T
    span = torch.linalg.qr(torch.cat([axes, pulls], 1)).Q
    identity = torch.eye(span.shape[1], dtype=before.dtype)
    left, _, right = torch.linalg.svd(identity + (span.T @ axes) @ (pulls.T @ span))
    after: Tensor = before + span @ (left @ right - identity) @ (span.T @ before)
    return after.to(rotation)


class WhiteningLayer(nn.Module):
    """Stands in for a batch norm: whitens the channels, rotates them, then scales and shifts each.

    In train mode it whitens by the batch's statistics, in eval mode by stored ones. `axes` holds the
    rotated channels of the last call.
    """

    mean: Tensor
    whitening: Tensor
    rotation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels))
        self.register_buffer("rotation", torch.eye(channels))  # row j is axis j
        self.axes = torch.empty(0)

    def forward(self, maps: Tensor) -> Tensor:
        # Newton's iteration needs more digits than bf16 has.
        with torch.autocast(maps.device.type, enabled=False):
            maps = maps.float()
            mean, whitening = self.mean, self.whitening
            if self.training:
                mean, whitening = self._statistics(maps)
                self.mean = self.mean.lerp(mean.detach(), MOMENTUM)
                self.whitening = self.whitening.lerp(whitening.detach(), MOMENTUM)
            axes = _project(maps, mean, self.rotation @ whitening)
        self.axes = axes.detach()
        return axes * self.weight[:, None, None] + self.bias[:, None, None]

    @torch.no_grad()
    def calibrate(self, maps: Tensor) -> None:
        """Store the exact statistics of these inputs, which running averages only trail behind."""
        self.mean, self.whitening = self._statistics(maps)

    def align(self, maps: Tensor, concepts: Tensor, count: int) -> None:
        """Turn axis j, for j below `count`, towards the inputs whose concept is j.

        Each step climbs the summed activations and returns to the nearest orthogonal matrix.
        """
        chosen = concepts < count
        members = one_hot(concepts[chosen], count).float()
        weights = members / members.sum(0).clamp(min=1)
        white = _project(maps[chosen], self.mean, self.whitening)
        for _ in range(ALIGNMENT_ITERATIONS):
            axes = self.rotation[:count].clone().requires_grad_()
            with torch.enable_grad():
                objective = (weights * concept_activation(conv2d(white, axes[..., None, None]))).sum()
            (pull,) = torch.autograd.grad(objective, axes)
            self.rotation = turned(self.rotation, ALIGNMENT_STEP * nn.functional.normalize(pull))

    @staticmethod
    def _statistics(maps: Tensor) -> tuple[Tensor, Tensor]:
        samples = maps.movedim(1, -1).flatten(0, 2)
        mean = samples.mean(0)
        centred = samples - mean
        return mean, whitening_matrix(centred.T @ centred / len(samples))


def _project(maps: Tensor, mean: Tensor, matrix: Tensor) -> Tensor:
    return conv2d(maps, matrix[..., None, None], -matrix @ mean)
