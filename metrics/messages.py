"""Messages as the metrics read them."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.metrics.arrays import Codes, as_numbers, is_whole, items_of, unwrapped
from refpop.metrics.undefined import UndefinedMetric

Messages = Iterable[Any]
End = int | Literal["auto"] | None  # "auto" is 0, unless 0 is plainly a word
Lists = list[list[Any]]
MAX_LENGTH = 2**16 - 1
# How far from 1 a relaxed symbol's probabilities may sum, as they do in half precision.
SUM_TOLERANCE = 0.02


def as_lists(messages: Messages, eos: End) -> Lists:
    """Each message up to its end."""
    return cut(*read(messages, eos))


def read(messages: Messages, eos: End) -> tuple[Lists, int | None]:
    """Whole messages, and the symbol that ends them."""
    if not (eos is None or eos == "auto" or isinstance(eos, int | np.integer)):
        raise InputError(f"eos must be a symbol's number or None, not {eos!r}")
    lists, single = _symbols(messages)
    if (longest := max(map(len, lists))) > MAX_LENGTH:
        raise InputError(f"a message has {longest} symbols, and the limit is {MAX_LENGTH}")
    if eos != "auto":
        return lists, eos
    for symbol in set().union(*lists):
        if isinstance(symbol, int) and symbol < 0:
            raise InputError(f"messages hold {symbol}; pass eos={symbol} if it is padding, or else eos=None")
    return lists, None if single else 0


def cut(lists: Lists, eos: int | None) -> Lists:
    return [symbols[: symbols.index(eos)] if eos in symbols else symbols for symbols in lists]


def as_texts(lists: Lists) -> list[str]:
    """One letter for each symbol, which edit distance is fastest on."""
    letters = {symbol: chr(number) for number, symbol in enumerate(set().union(*lists))}
    return ["".join([letters[symbol] for symbol in symbols]) for symbols in lists]


def as_table(lists: Lists) -> Codes:
    """[N, L]: symbols numbered from 1, with 0 after the end."""
    lengths = np.array([len(symbols) for symbols in lists])
    table = np.zeros((len(lists), lengths.max()), np.int64)
    said = [symbol for symbols in lists for symbol in symbols]
    table[np.arange(lengths.max()) < lengths[:, None]] = 1 + np.unique(said, return_inverse=True)[1]
    return table


def _symbols(messages: Messages) -> tuple[Lists, bool]:
    """The messages, and whether they came as one symbol each, with no axis for length."""
    rows = unwrapped(messages)
    if not (isinstance(rows, np.ndarray) and rows.ndim and rows.dtype.kind in "biuf"):
        rows = [unwrapped(row) for row in items_of(rows, "messages")]
        if any(isinstance(row, str) for row in rows):
            return _from_text(rows), False
        if rows and all(map(np.iterable, rows)):
            rows = [row if isinstance(row, np.ndarray) and row.dtype != object else list(row) for row in rows]
            if any(isinstance(symbol, str) for row in rows for symbol in row[:1]):
                return _from_words(rows), False
            if len(set(map(len, rows))) > 1:
                return [_from_numbers(as_numbers(row, "a message")[None])[0] for row in rows], False
    if not len(rows):
        raise UndefinedMetric("there are no messages")
    array = as_numbers(rows, "messages")
    if array.ndim == 2 and array.dtype.kind == "f" and array.shape[1] > 1 and _are_probabilities(array):
        array = array.argmax(1)
    return _from_numbers(array[:, None] if array.ndim == 1 else array), array.ndim == 1


def _from_numbers(array: NDArray[Any]) -> Lists:
    """From symbols [N, L], which NaN may pad, or one-hot or relaxed ones [N, L, V], which zeros may pad."""
    if array.ndim == 3 and array.shape[2] > 1 and _are_probabilities(array[said := array.any(2)]):
        array = np.where(said, array.argmax(2), np.nan)
    if array.ndim != 2 or np.isinf(array).any() or not is_whole(array):
        raise InputError(
            "messages must be whole numbers [N, L], or one-hot or relaxed symbols [N, L, V]; "
            "of logits, take argmax(-1)"
        )
    missing = np.isnan(array)
    if (missing[:, :-1] > missing[:, 1:]).any():
        raise InputError("a message has a missing symbol before its end")
    lists: Lists = np.where(missing, 0, array).astype(np.int64).tolist()
    return [symbols[:length] for symbols, length in zip(lists, (~missing).sum(1).tolist(), strict=True)]


def _are_probabilities(array: NDArray[Any]) -> bool:
    return bool((array > -SUM_TOLERANCE).all() and (np.abs(array.sum(-1) - 1) < SUM_TOLERANCE).all())


def _from_text(rows: list[Any]) -> Lists:
    """Symbols apart by spaces or, if there are only letters, one for each letter."""
    if all(isinstance(row, str) for row in rows):
        if "".join(rows).isalpha():
            return [list(row) for row in rows]
        words = [row.split() for row in rows]
        if max(map(len, words)) > 1 and not set("".join(rows)) & set(",;[]()"):
            return _from_words(words)
    raise InputError("as text, every message must be letters, or symbols apart by spaces; or else give lists")


def _from_words(rows: list[Any]) -> Lists:
    lists = [[str(word) for word in row if word is not None] for row in rows]
    if all(word.removeprefix("-").isdecimal() for words in lists for word in words):
        return [[int(word) for word in words] for words in lists]
    return lists
