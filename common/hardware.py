"""Where the work runs, in what precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from refpop.common.errors import InputError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool = False

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """The best device and, where it has the instructions, bf16, unless told otherwise."""
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        chosen = (accelerator or torch.device("cpu")) if device == "auto" else torch.device(device)
        if chosen.type != "cpu" and (
            accelerator is None
            or accelerator.type != chosen.type
            or (chosen.index or 0) >= torch.accelerator.device_count()
        ):
            raise InputError(f"device: this machine has no '{device}'; use --device auto or --device cpu")
        return cls(chosen, _has_bf16(chosen) if precision == "auto" else precision == "bf16")

    @property
    def key(self) -> object:
        """What of this affects a cached result."""
        return self.device.type, self.bf16

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(seed)


CPU = Hardware(torch.device("cpu"))


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def initialising(seed: int) -> Iterator[None]:
    """Modules built inside start from `seed`.

    Torch's layers draw their weights from the global generator, so it is borrowed and put back as it was.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
