"""Messages as the metrics read them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refpop.metrics.undefined import UndefinedMetric

Messages = Iterable[Iterable[int]]
MAX_LENGTH = 2**16 - 1


def as_texts(messages: Messages, eos: int | None) -> list[str]:
    """Each message up to its end, as a string of one letter a symbol, which edit distance is fastest on."""
    letters: dict[int, str] = {}
    return [
        "".join(letters.setdefault(symbol, chr(len(letters))) for symbol in symbols)
        for symbols in as_lists(messages, eos)
    ]


def as_lists(messages: Messages, eos: int | None) -> list[list[int]]:
    """Each message up to its first `eos`."""
    rows = messages.tolist() if hasattr(messages, "tolist") else messages
    lists = [row.tolist() if hasattr(row, "tolist") else list(row) for row in rows]
    if not lists:
        raise UndefinedMetric("there are no messages")
    lists = [symbols[: symbols.index(eos)] if eos in symbols else symbols for symbols in lists]
    if (longest := max(map(len, lists))) > MAX_LENGTH:
        raise ValueError(f"a message has {longest} symbols, and the limit is {MAX_LENGTH}")
    return lists


def one_row_each(values: ArrayLike, count: int, name: str, dimensions: int = 2) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim != dimensions or len(array) != count:
        raise ValueError(f"{name} needs one row for each of {count} messages, not shape {array.shape}")
    return array


def sample(count: int, most: int, seed: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(seed).permutation(count)[:most])
