"""CSV files as people and spreadsheets save them, and the index files of public image sets."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from refpop.common.errors import InputError

Rows = list[tuple[int, list[str]]]  # each with its line number
DELIMITERS = ",;\t"


def plain(name: str) -> str:
    """What two spellings of one name share, whatever their letter case and however accents were saved."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def words(name: str) -> list[str]:
    """`seg_train`, `SegTrain` and `seg train` are the same two words, and a number is a word too."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"data: '{path}' is missing, and this layout needs it") from None
    except UnicodeDecodeError:
        raise InputError(f"data: '{path}' is not UTF-8; save it as CSV in UTF-8") from None


def read_lines(path: Path) -> list[str]:
    return _read_text(path).splitlines()


def read_rows(path: Path, delimiter: str) -> Rows:
    """The rows that are not empty."""
    reader = csv.reader(io.StringIO(_read_text(path)), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"data: line {reader.line_num} of '{path}' is not CSV: {error}") from None


def read_json_lines(path: Path) -> Rows:
    """A row of all the keys, then one for each line."""
    records = {}
    for line, text in enumerate(_read_text(path).split("\n"), 1):
        try:
            records[line] = {**json.loads(text.strip() or "{}")}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"data: line {line} of '{path}' is not a JSON object") from None
    keys = list({key: None for record in records.values() for key in record})
    return [(0, keys)] + [
        (line, ["" if record.get(key) is None else str(record[key]).strip() for key in keys])
        for line, record in records.items()
        if record
    ]


def read_index(path: Path) -> dict[str, str]:
    """Lines of an id, then a value."""
    rows = [line.split(maxsplit=1) for line in read_lines(path) if line.strip()]
    return {row[0]: row[-1].strip() for row in rows}


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> tuple[list[str], Rows]:
    """The first row that `is_header` accepts in lower case, and the rows below it that are not empty."""
    for delimiter in DELIMITERS:
        rows = read_rows(path, delimiter)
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
