"""A bounded sample of a large population, for work that would otherwise grow with it."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """All the items, or `most` of them."""
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]
