"""Find the tables that hold labels, and join what they say."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from refpop.common.errors import InputError, suggest
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.keys import LabelKeys, several
from refpop.datasets.layouts.files import (
    Entry,
    Parts,
    entry,
    stem,
    suffix,
)
from refpop.datasets.layouts.label_tables import Finder, Table, likely_label, open_table, titled_label
from refpop.datasets.splits import split_in
from refpop.datasets.tables import plain, words

TABLES = (".csv", ".tsv", ".jsonl")
UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".json", ".parquet", ".mat")
LABELS = frozenset({"label", "labels", "imagelabels"})
TABLE_WORDS = LABELS | {"metadata", "annotations", "classes"}
MOST_TABLES = 30  # more than this are data of another kind, such as one for each image


class Labelled(NamedTuple):
    """What the tables say."""

    entries: dict[Parts, Entry]
    missing: list[Entry]  # listed, but not there
    source: str
    splits_from: str


def table_files(root: Path, files: Sequence[Parts], depth: int, keys: LabelKeys) -> list[Parts]:
    """The files that may hold labels, of data that `depth` folders wrap."""
    if names := several(keys.get("file")):
        for name in names:
            if not (root / name).is_file():
                known = ["/".join(file) for file in files if suffix(file[-1]) in TABLES][:MOST_TABLES]
                hint = suggest(name, known) if known else "give a path from there to a CSV or JSONL file"
                raise InputError(f"data.labels.file: '{root}' has no '{name}'; {hint}")
        return [Path(name).parts for name in names]
    found = [file for file in files if len(file) <= depth + 3 and _may_be_table(file[-1])]
    return found if len(found) <= MOST_TABLES else [f for f in found if len(f) <= depth + 1][:MOST_TABLES]


def _may_be_table(name: str) -> bool:
    if (kind := suffix(name)) not in (*TABLES, *UNREAD_TABLES, ".txt"):
        return False
    said = set(words(stem(name)))
    if "submission" in said or said == {"attributes"}:
        return False
    if kind == ".txt":
        return bool(said & TABLE_WORDS or split_in(stem(name)))
    return kind in TABLES or bool(said & LABELS)


def read_labels(
    root: Path, files: Sequence[Parts], finder: Finder, keys: LabelKeys, needed: bool
) -> Labelled | None:
    """Unless labels are `needed`, because no folders give them, only a column titled as labels counts."""
    opened = {
        file: open_table(root, file, finder, keys) for file in files if suffix(file[-1]) not in UNREAD_TABLES
    }
    tables = sorted(filter(None, opened.values()), key=lambda table: table.split not in (None, "train"))
    for file in files:
        name, said = "/".join(file), {*words(file[-1])}
        expected = "file" in keys or (
            needed and not tables and suffix(name) != ".txt" and said & {*LABELS, "train", "metadata"}
        )
        if expected and file not in opened:
            doubt = f"'{name}' may hold labels, and only CSV and JSONL tables are read"
            raise AmbiguousLayoutError(doubt, "data.labels", "a CSV copy of it, or 'none' to go without")
        if expected and not opened[file]:
            raise InputError(
                f"data: no column of '{name}' names images such as '{finder.pictures[0][-1]}'; "
                "give it one beside the labels, or set data.labels to none"
            )
    titles = next(filter(None, (titled_label(table, keys) for table in tables)), [])
    if tables and not titles and (needed or keys):
        titles = several(keys.get("label")) or next(filter(None, map(likely_label, tables)), [])
    if not titles:
        if keys:
            raise InputError(
                f"data.labels: found no table of images and their classes in '{root}'; "
                "name one with data.labels.file, and its column with data.labels.label"
            )
        return None
    # One without the column, such as Kaggle's test.csv, labels nothing.
    having = [table for table in tables if all(table.place(title) is not None for title in titles)]
    return _join(root, having if having and "file" not in keys else tables, titles, finder, keys)


def _join(root: Path, tables: list[Table], titles: list[str], finder: Finder, keys: LabelKeys) -> Labelled:
    entries: dict[Parts, Entry] = {}
    origins: dict[Parts, str] = {}
    missing, sources = [], []
    for table in tables:
        splits, column = table.splits(keys.get("split"))
        if column or table.split:
            sources.append(
                f"column '{column}' of {table.name}" if column else f"{table.name} ({table.split})"
            )
        for line, row in table.absent:
            name = "".join(row[table.image : table.image + 1]) or f"{table.name}:{line}"
            missing.append(Entry(root / name, "", fault=f"line {line} of {table.name} names no image here"))
        labels, pictures, own = table.labels(titles), table.pictures(finder, splits), table.split
        for (line, _), file, label, split in zip(table.rows, pictures, labels, splits, strict=True):
            place = f"line {line} of {table.name}"
            new = entry(root, file, label, split or own, "" if label else f"{place} gives it no label")
            old = entries.get(file)
            if old and not old.fault and not new.fault and plain(old.label) != plain(label):
                raise AmbiguousLayoutError(
                    f"{origins[file]} calls '{file[-1]}' {old.label}, and {place} calls it {label}",
                    "data.labels.file",
                    "a table with one row for each image",
                )
            if not old or old.fault or (not new.fault and not old.split):
                entries[file], origins[file] = new, place
    columns = f"column '{titles[0]}'" if len(titles) == 1 else f"the one-hot columns {listed(titles, 3)}"
    image = tables[0].header[tables[0].image] if tables[0].image < len(tables[0].header) else ""
    source = f"{columns} of {', '.join(table.name for table in tables)}, by column '{image}'"
    return Labelled(entries, missing, source, ", ".join(sources))
