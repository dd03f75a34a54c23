"""Random numbers for several pairs at once, each from its own stream, so that its company changes nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor


class Streams(torch.Generator):
    """With the functions below, row i of a tensor's first dimension is drawn from `rows[i]`.

    Torch's own functions can take it too, but then draw all rows from one stream.
    """

    rows: Sequence[torch.Generator]

    @classmethod
    def of(cls, rows: Sequence[torch.Generator]) -> Self:
        streams = cls(rows[0].device)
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
    return uniform(shape, generator).clamp_(min=1e-20).log_().neg_().log_().neg_()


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
