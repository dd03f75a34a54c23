"""CSV files as people and spreadsheets save them, and the index files of public image sets."""

import csv
import unicodedata
from collections.abc import Callable
from pathlib import Path

from refpop.common.errors import InputError

Rows = list[tuple[int, list[str]]]  # each with its line number


def plain(name: str) -> str:
    """What two spellings of one name share, whatever their letter case and however accents were saved."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(f"data: '{path}' is missing, and this layout needs it") from None
    except UnicodeDecodeError:
        raise InputError(f"data: '{path}' is not UTF-8; save it as UTF-8") from None


def read_index(path: Path) -> dict[str, str]:
    """Lines of an id, then a value."""
    rows = [line.split(maxsplit=1) for line in read_lines(path) if line.strip()]
    return {row[0]: row[-1].strip() for row in rows}


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> tuple[list[str], Rows]:
    """The first row that `is_header` accepts in lower case, and the rows below it that are not empty."""
    lines = read_lines(path)
    for delimiter in ",;\t":
        table = enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)
        rows = [(line, [cell.strip() for cell in row]) for line, row in table if "".join(row).strip()]
        for place, (_, row) in enumerate(rows):
            if is_header([cell.lower() for cell in row]):
                if place + 1 == len(rows):
                    raise InputError(f"data: '{path}' has a header and no rows")
                return row, rows[place + 1 :]
    raise InputError(f"data: '{path}' needs a header row with {wanted}")


def read_columns(path: Path, columns: tuple[str, ...]) -> list[list[str]]:
    header, rows = read_table(path, lambda row: set(columns) <= set(row), f"the columns {', '.join(columns)}")
    places = [[cell.lower() for cell in header].index(name) for name in columns]
    for line, row in rows:
        for name, place in zip(columns, places, strict=True):
            if place >= len(row) or not row[place]:
                raise InputError(f"data: line {line} of '{path}' has no {name}")
    return [[row[place] for place in places] for _, row in rows]
