from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch

from refpop.common import hardware
from refpop.common.hardware import Hardware, initialising


@pytest.fixture
def accelerator(monkeypatch):
    """A CPU generator that stands in for a GPU's global one."""
    generator = torch.Generator()
    backend = SimpleNamespace(
        get_rng_state=lambda device: generator.get_state(),
        set_rng_state=lambda state, device: generator.set_state(state),
    )
    monkeypatch.setattr(hardware, "_accelerators_in_use", set())
    monkeypatch.setattr(torch, "get_device_module", lambda device: backend)
    monkeypatch.setattr(Hardware, "generator", lambda self, seed: torch.Generator().manual_seed(seed))
    return generator


def test_both_generators_are_seeded_and_put_back_even_after_an_error(accelerator):
    Hardware(torch.device("cuda"))
    generators = torch.default_generator, accelerator
    before = [generator.get_state() for generator in generators]
    with suppress(KeyError), initialising(5):
        drawn = [torch.rand(3, generator=generator) for generator in generators]
        raise KeyError
    torch.testing.assert_close(drawn, [torch.rand(3, generator=torch.Generator().manual_seed(5))] * 2)
    torch.testing.assert_close([generator.get_state() for generator in generators], before)


def test_a_run_on_the_cpu_leaves_the_accelerator_alone(accelerator):
    Hardware(torch.device("cpu"))
    accelerator.manual_seed(1)
    with initialising(5):
        assert accelerator.initial_seed() == 1
