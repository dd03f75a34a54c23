"""Where the work runs, in what precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from refpop.common.errors import InputError

# Asking any other accelerator for its generator would start it, even in a run on the CPU.
_accelerators_in_use: set[torch.device] = set()


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool = False

    def __post_init__(self) -> None:
        if self.device.type != "cpu":
            _accelerators_in_use.add(self.device)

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

    @property
    def plain_cpu(self) -> bool:
        return self.device.type == "cpu" and not self.bf16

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
    """Modules built inside start from `seed`, and so does whatever else draws on a global generator.

    Torch's layers and dropout take no generator, so those of the CPU and of the accelerators in use are
    borrowed and put back as they were. Their states live on the host, so nothing waits for a device.
    """
    with ExitStack() as restoring:
        restoring.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for device in _accelerators_in_use:
            backend = torch.get_device_module(device)
            restoring.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(Hardware(device).generator(seed).get_state(), device)
        yield
