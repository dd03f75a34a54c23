"""Backbones, cut into a trunk and a last block."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from refpop.common.errors import InputError

SMALL = "small"
SMALL_IMAGE_SIZE = 48


@dataclass
class Backbone:
    """`block(trunk(pixels))` takes uint8 images [B, H, W, 3] to feature maps [B, width, h, w]."""

    trunk: nn.Module
    block: nn.Module
    width: int
    image_size: int
    covered: float = 1.0  # as in `Body`

    def whole(self) -> nn.Sequential:
        return nn.Sequential(self.trunk, self.block)


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean))
        self.register_buffer("std", 255 * torch.tensor(std))

    def forward(self, pixels: Tensor) -> Tensor:
        # Whole rows at a time: over a last dimension of three, the arithmetic is not vectorised.
        width = pixels.shape[2]
        centred = (pixels.flatten(2) - self.mean.repeat(width)) / self.std.repeat(width)
        # The permuted view is channels-last in memory, which convolutions run fastest on.
        return centred.view(pixels.shape).permute(0, 3, 1, 2)


class Residual(nn.Module):
    """A ResNet's basic block, with timm's names for its weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(maps + self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())))


def full_name(name: str, pretrained: bool) -> str:
    """Check a backbone's name, and add the tag of the weights that it stands for."""
    if name == SMALL:
        if pretrained:
            raise InputError("vision.weights: the small backbone has no pretrained weights; use 'none'")
        return name
    from refpop.agents.encoders.timm_models import tagged_name  # slow to import

    return tagged_name(name, pretrained)


def build_backbone(name: str, image_size: int | None, weights: bool | Path = False) -> Backbone:
    """`weights` is True for the hub's, a file, or False for random ones."""
    if name == SMALL:
        return _small(image_size or SMALL_IMAGE_SIZE)
    from refpop.agents.encoders.timm_models import from_timm  # slow to import

    return from_timm(name, image_size, weights)


def channels_last(network: nn.Module) -> nn.Module:
    """Lays convolutions' weights out as the images are, or each pass would first copy them so."""
    # Not `.to(memory_format=...)`, which fails on a tensor of five dimensions, as Swin's masks have.
    for part in network.modules():
        if isinstance(part, nn.Conv2d):
            part.weight.data = part.weight.data.to(memory_format=torch.channels_last)
    return network


def _small(image_size: int) -> Backbone:
    layers: list[nn.Module] = [Normalise((0.25,) * 3, (0.25,) * 3)]
    for inputs, outputs, kernel, stride in ((3, 16, 5, 2), (16, 32, 3, 2), (32, 64, 3, 2), (64, 64, 3, 2)):
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return Backbone(nn.Sequential(*layers), Residual(64), 64, image_size)
