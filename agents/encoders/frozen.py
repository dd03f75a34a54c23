"""Run a frozen network as fast as the device allows."""

import copy
from collections.abc import Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.optimization import fuse

from refpop.agents.encoders.backbones import channels_last
from refpop.agents.encoders.convolutions import faster
from refpop.agents.encoders.lessons import pack
from refpop.common.hardware import Hardware
from refpop.common.threads import streamed

# Few enough that a layer's activations stay in the CPU's cache.
CPU_PIXELS_PER_PASS = 4 * 224 * 224


def frozen_copy(network: nn.Module, hardware: Hardware) -> nn.Module:
    """For passes without gradients. Batch norms are folded into the convolutions before them."""
    holder = nn.Sequential(copy.deepcopy(network)).eval().requires_grad_(False)
    for name, part in list(holder.named_modules()):
        if isinstance(part, fx.GraphModule):
            folded = cast(fx.GraphModule, fuse(part, inplace=True, no_trace=True))
            holder.set_submodule(name, folded)
            for node in folded.graph.find_nodes(op="call_module") if hardware.plain_cpu else ():
                folded.set_submodule(node.target, faster(folded.get_submodule(node.target)))
    channels_last(holder.to(hardware.device))
    return holder[0]


def for_sweeps(body: nn.Module, hardware: Hardware) -> nn.Module:
    """A body as it now is, for many passes without gradients. In bf16, folding would change its output."""
    return frozen_copy(body, hardware) if hardware.plain_cpu else body


class FrozenNetwork:
    """Pixels to packed activations."""

    def __init__(self, network: nn.Module, hardware: Hardware) -> None:
        self.hardware = hardware
        self.network = frozen_copy(network, hardware)

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.cat(list(self.each([pixels])))

    def each(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """The activations of all their rows, in order. On the CPU, each core takes a few images at a time."""
        if self.hardware.device.type != "cpu":
            return map(self._pass, batches)
        pieces = (
            piece
            for pixels in batches
            for piece in pixels.split(max(1, CPU_PIXELS_PER_PASS // pixels[0, ..., 0].numel()))
        )
        return streamed(self._pass, pieces)

    @torch.no_grad()
    def _pass(self, pixels: Tensor) -> Tensor:
        with self.hardware.autocast():
            return pack(self.network(pixels.to(self.hardware.device)))
