"""Run a frozen network as fast as the device allows."""

import copy

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.optimization import fuse

from refpop.agents.encoders.lessons import pack
from refpop.common.hardware import Hardware

# Few enough that a layer's activations stay in the CPU's cache.
CPU_PIXELS_PER_PASS = 4 * 224 * 224


class FrozenNetwork:
    """Pixels to packed activations, with batch norms folded into the convolutions before them."""

    def __init__(self, network: nn.Module, hardware: Hardware) -> None:
        self.hardware = hardware
        self.network = copy.deepcopy(network).eval()
        for name, part in list(self.network.named_modules()):
            if isinstance(part, fx.GraphModule):
                self.network.set_submodule(name, fuse(part, inplace=True, no_trace=True))
        # Not `.to(memory_format=...)`, which fails on a tensor of five dimensions, as Swin's masks have.
        for weight in self.network.to(hardware.device).parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        on_cpu = self.hardware.device.type == "cpu"
        at_once = max(1, CPU_PIXELS_PER_PASS // pixels[0, ..., 0].numel()) if on_cpu else len(pixels)
        with self.hardware.autocast():
            parts = [pack(self.network(part)) for part in pixels.to(self.hardware.device).split(at_once)]
        return torch.cat(parts)
