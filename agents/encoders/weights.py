"""Weights on disk, as safetensors: a format that cannot hold code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from refpop.common.cache import hash_file
from refpop.common.errors import InputError

WEIGHTS = "weights.safetensors"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"'{path}' is missing, damaged or from another run; restore it, or train again"
        ) from error


def save_weights(module: nn.Module, path: Path) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}
    path.write_bytes(save(weights))


def load_weights(module: nn.Module, path: Path) -> None:
    with reading(path):
        module.load_state_dict(load_file(path))


def hash_saved(path: Path) -> str:
    with reading(path):
        return hash_file(path)
