"""How a long stage reports progress without knowing who is watching."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Track(Protocol):
    def __call__(self, items: Iterable[T], total: int, stage: str) -> Iterable[T]: ...


def silent(items: Iterable[T], total: int, stage: str) -> Iterable[T]:
    return items
