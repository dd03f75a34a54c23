"""Users' text, written so that it stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {letter: f"\\{letter}" for letter in "&%$#_{}"}
# The joiners of emoji and of scripts such as Persian, the soft hyphen, and the tags that spell a flag.
_JOINS = re.compile("[\u200c\u200d\u2060\u00ad\U000e0020-\U000e007f]")


def printable(text: str) -> str:
    """Escapes what could move the cursor, hide text or reorder it. Spaces and joined letters stay."""
    if text.isprintable():
        return text
    return "".join(letter if _is_harmless(letter) else repr(letter)[1:-1] for letter in text)


def _is_harmless(letter: str) -> bool:
    # Unassigned letters (Cn) include the emoji that are newer than this Python.
    return letter.isprintable() or unicodedata.category(letter) in ("Zs", "Cn") or bool(_JOINS.match(letter))


def latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in printable(text)))


def markdown(text: str) -> str:
    """An underscore within a word has no effect, so it is left readable."""
    return re.sub(r"[\\`*\[\]<>|$&~!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def slug(text: str) -> str:
    """Safe as part of a file name anywhere. Different texts can share one, so add something unique."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", plain).strip("_-")[:60]


def as_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return file.getvalue().encode()
