"""Random numbers for several pairs at once, each from its own stream, so that its company changes nothing."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

STOCK, LONGEST_STRETCH = 2**22, 2**17


class Streams(torch.Generator):
    """With the functions below, row i of a tensor's first dimension is drawn from `rows[i]`.

    Torch's own functions can take it too, but then draw all rows from one stream.
    """

    rows: Sequence[torch.Generator]

    @staticmethod
    def of(rows: Sequence[torch.Generator]) -> "Streams":
        return _joined(*rows)


@lru_cache(256)  # no generator may be made while a CUDA graph is captured
def _joined(*rows: torch.Generator) -> Streams:
    streams = Streams(rows[0].device)
    streams.rows = rows
    streams.manual_seed(rows[0].initial_seed() + 1)
    return streams


def uniform(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return _draw(Tensor.uniform_, shape, generator, torch.float32)


def normal(shape: Sequence[int], generator: torch.Generator, deviation: float = 1) -> Tensor:
    return _draw(Tensor.normal_, shape, generator, torch.float32, 0, deviation)


def integers(low: int, high: int, shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return _draw(Tensor.random_, shape, generator, torch.int64, low, high)


def gumbel(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """On a CPU, drawing these took a tenth of a step. So each row is a random stretch of one long draw."""
    streams = generator.rows if isinstance(generator, Streams) else [generator]
    size = math.prod(shape) // len(streams)
    if generator.device.type != "cpu" or size > LONGEST_STRETCH:
        return _as_gumbel(uniform(shape, generator))
    starts = (int(torch.randint(STOCK - size, (), generator=stream)) for stream in streams)
    return torch.cat([_stock()[start : start + size] for start in starts]).view(shape)


@cache
def _stock() -> Tensor:
    return _as_gumbel(uniform([STOCK], torch.Generator().manual_seed(0)))


def _as_gumbel(draws: Tensor) -> Tensor:
    return draws.clamp_(min=1e-20).log_().neg_().log_().neg_()


def _draw(
    fill: Callable[..., Tensor],
    shape: Sequence[int],
    generator: torch.Generator,
    dtype: torch.dtype,
    *bounds: Any,
) -> Tensor:
    drawn = torch.empty(shape, dtype=dtype, device=generator.device)
    rows = zip(drawn, generator.rows, strict=True) if isinstance(generator, Streams) else [(drawn, generator)]
    for row, stream in rows:
        fill(row, *bounds, generator=stream)
    return drawn
