"""Faster forms of a frozen convolution, for an x86 CPU in fp32. They agree with it to rounding."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# With fewer channels, moving the numbers about costs more than the products that are saved.
MIN_WINOGRAD_CHANNELS, MIN_PACKED_CHANNELS = 128, 64
# F(4, 3) of Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks".
_FROM_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FROM_KERNEL = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_TO_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def faster(layer: nn.Module) -> nn.Module:
    """The layer itself, if there is no faster form."""
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not x86 or type(layer) is not nn.Conv2d or layer.groups != 1 or layer.padding_mode != "zeros":
        return layer
    channels = min(layer.in_channels, layer.out_channels)
    shape = layer.kernel_size, layer.padding, layer.dilation
    if shape == ((3, 3), (1, 1), (1, 1)) and layer.stride == (1, 1) and channels >= MIN_WINOGRAD_CHANNELS:
        return Winograd(layer)
    if shape == ((1, 1), (0, 0), (1, 1)) and channels >= MIN_PACKED_CHANNELS:
        return Pointwise(layer)
    return layer


class Winograd(nn.Module):
    """A 3x3 convolution that takes 36 products for each 4x4 tile, in place of 144."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        rows = (torch.tensor(each, dtype=torch.float32) for each in (_FROM_INPUT, _FROM_KERNEL, _TO_OUTPUT))
        self._from_input, from_kernel, self._to_output = (torch.kron(each, each) for each in rows)
        kernels = layer.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self._kernels = (from_kernel @ kernels).view(36, layer.in_channels, layer.out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        down, across = -(-height // 4), -(-width // 4)
        padded = pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = (self._from_input @ tiles).view(36, -1, channels) @ self._kernels
        tiles = (self._to_output @ products.view(36, -1)).view(4, 4, count, down, across, -1)
        whole = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * down, 4 * across, -1)[:, :height, :width]
        return (whole.contiguous() if self.bias is None else whole + self.bias).permute(0, 3, 1, 2)


class Pointwise(nn.Module):
    """A 1x1 convolution whose weights are put in oneDNN's own order once, and not at each call."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._packed: Tensor | None = None

    def __getstate__(self) -> dict[str, object]:
        """Packed weights can be neither copied nor pickled."""
        return vars(self) | {"_packed": None}

    def forward(self, maps: Tensor) -> Tensor:
        one_dnn, maps = torch.ops.mkldnn, maps.contiguous(memory_format=torch.channels_last)
        if self._packed is None:
            weight = self.weight.detach()
            self._packed = one_dnn._reorder_convolution_weight(weight, *self._geometry, maps.shape)
        output: Tensor = one_dnn._convolution_pointwise(
            maps, self._packed, self.bias, *self._geometry, "none", [], ""
        )
        return output
