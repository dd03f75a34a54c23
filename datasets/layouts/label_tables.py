"""Tables that give each image its label, as Kaggle and Hugging Face have them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from refpop.common.errors import InputError, suggest
from refpop.datasets.errors import AmbiguousLayoutError, listed
from refpop.datasets.keys import NONE, LabelKeys, several
from refpop.datasets.layouts.files import Parts, stem, suffix
from refpop.datasets.splits import split_in, splits_named
from refpop.datasets.tables import DELIMITERS, Rows, plain, read_json_lines, read_rows, words

IMAGE_WORDS = frozenset({"file", "filename", "filepath", "filepaths", "path", "image", "img", "id", "name"})
LABEL_TITLES = ("label", "labels", "class", "classes", "classname", "labelname", "category", "target", "y")
LABEL_WORDS = frozenset({"label", "labels", "class", "category", "target", "species", "breed", "diagnosis"})
SPLIT_TITLES = ("split", "subset", "set", "dataset", "partition", "usage", "phase")
ASIDES = frozenset(
    {"note", "notes", "comment", "comments", "caption", "text", "description", "prompt", "url", "date"}
    | {"width", "height", "size", "license", "licence", "source", "author", "fold", "kfold"}
)
BLANKS = frozenset({"", "nan", "n/a", "#n/a", "null"})
FLAGS = {"false": False, "true": True, "no": False, "yes": True}
SAMPLE = 2000


def flag(cell: str) -> bool | None:
    """None unless it says 0 or 1."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return FLAGS.get(cell.lower())


class Finder:
    """Finds a picture by any ending of its path, with or without its suffix."""

    def __init__(self, pictures: Sequence[Parts]) -> None:
        self.pictures = pictures

    @cached_property
    def _index(self) -> Mapping[str, list[Parts]]:
        index = defaultdict(list)
        for file in self.pictures:
            *folders, name = map(plain, file)
            endings = {name, stem(name)}
            if stem(name).isdecimal():  # spreadsheets drop the zeros of 0012
                endings.add(stem(name).lstrip("0") or "0")
            for ending in endings:
                for start in range(len(file)):
                    index["/".join([*folders[start:], ending])].append(file)
        return index

    def find(self, cell: str, beside: Parts = ()) -> list[Parts]:
        parts = [part for part in plain(cell).replace("\\", "/").split("/") if part not in ("", ".", "..")]
        found = self._index.get("/".join(parts), [])
        for start in range(1, len(parts)):  # a path from another machine
            tail = parts[start:]
            found = found or [
                file
                for file in self._index.get("/".join(tail), [])
                if tail[1:] or len(file) == 1 or file[:-1] == beside
            ]
        return found


@dataclass(frozen=True)
class Table:
    file: Parts
    header: list[str]  # numbers from 1, if the file has none
    rows: Rows
    image: int  # the column that names the images
    absent: Rows  # those that name no image that is there, such as a row of totals

    @property
    def name(self) -> str:
        return "/".join(self.file)

    @property
    def split(self) -> str | None:
        return next(filter(None, map(split_in, reversed(self.file))), None)

    def place(self, title: str) -> int | None:
        return next((place for place, own in enumerate(self.header) if plain(own) == plain(title)), None)

    def needed(self, title: str) -> int:
        if (place := self.place(title)) is None:
            raise InputError(
                f"data.labels: '{self.name}' has no column '{title}'; {suggest(title, self.header)}"
            )
        return place

    def column(self, title: str) -> list[str]:
        place = self.needed(title)
        return [row[place] if place < len(row) else "" for _, row in self.rows]

    def labels(self, titles: Sequence[str]) -> list[str]:
        """From one column, or from several of which each row marks one. A missing label is blank."""
        if len(titles) == 1:
            cells = self.column(titles[0])
            # pandas writes 3 as 3.0 in a column with blanks.
            whole = (cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell for cell in cells)
            return ["" if cell.lower() in BLANKS else cell for cell in whole]
        labels = []
        for (line, _), marks in zip(self.rows, zip(*map(self.column, titles), strict=True), strict=True):
            marked = [title for title, cell in zip(titles, marks, strict=True) if flag(cell)]
            if len(marked) > 1:
                doubt = f"line {line} of '{self.name}' marks {listed(marked)}, and an image has one class"
                raise AmbiguousLayoutError(doubt, "data.labels.label", f"'{marked[0]}'")
            labels.append("".join(marked))
        return labels

    def splits(self, title: str | None) -> tuple[list[str | None], str]:
        """Each row's split, and the column that gives it, if one does."""
        titled = (own for own in self.header if "".join(words(own)) in SPLIT_TITLES)
        found = title or next((own for own in titled if any(map(split_in, set(self.column(own))))), None)
        if found is None or found.lower() == NONE:
            return [None] * len(self.rows), ""
        cells = self.column(found)
        named = splits_named(set(cells))
        for (line, _), cell in zip(self.rows, cells, strict=True):
            if cell and cell not in named:
                raise InputError(
                    f"data: line {line} of '{self.name}' has the split '{cell}'; "
                    "use train, val or test, or set data.labels.split to none"
                )
        return [named.get(cell) for cell in cells], found

    def pictures(self, finder: Finder, splits: Sequence[str | None]) -> list[Parts]:
        """Each row's picture. Of several with its name, the one nearest the table or in its split."""
        found, folder, own = [], self.file[:-1], self.split or "train"
        for (line, row), split in zip(self.rows, splits, strict=True):
            cell = row[self.image]
            files = finder.find(cell, folder)
            if len(files) > 1:
                ranks = [
                    (
                        file[: len(folder)] == folder,
                        "/".join(file[len(folder) :]) == cell,
                        (split or own) in map(split_in, file[:-1]),
                        not {row_cell for row_cell in row if row_cell != cell}.isdisjoint(file[:-1]),
                        cell in (file[-1], stem(file[-1])),
                    )
                    for file in files
                ]
                best = max(ranks)
                files = [file for file, rank in zip(files, ranks, strict=True) if rank == best]
            if len(files) > 1:
                raise AmbiguousLayoutError(
                    f"'{cell}' on line {line} of '{self.name}' may be {listed(map('/'.join, files), 2)}",
                    "data.folders",
                    f"{{train: {'/'.join(files[0][:-1]) or '.'}}}, or with whole paths in the table",
                )
            found.append(files[0])
        return found


def open_table(root: Path, file: Parts, finder: Finder, keys: LabelKeys) -> Table | None:
    """None unless one of its columns names images."""
    path, kind = root.joinpath(*file), suffix(file[-1])
    for delimiter in [""] if kind == ".jsonl" else DELIMITERS + " " * (kind == ".txt"):
        rows = read_rows(path, delimiter) if delimiter else read_json_lines(path)
        if table := _as_table(file, rows, finder, keys.get("image")):
            return table
    return None


def _as_table(file: Parts, rows: Rows, finder: Finder, title: str | None) -> Table | None:
    hits: dict[int, dict[Parts, int]] = defaultdict(dict)  # by column: the first row that names each image
    sample = sorted({*range(min(len(rows), SAMPLE)), *range(0, len(rows), len(rows) // SAMPLE + 1)})
    for number in sample:
        for place, cell in enumerate(rows[number][1] if len(rows[number][1]) > 1 else ()):
            for picture in finder.find(cell, file[:-1])[:1]:
                hits[place].setdefault(picture, number)
    if not hits:
        return None
    most = max(map(len, hits.values()))
    firsts = {place: min(found.values()) for place, found in hits.items() if 2 * len(found) > most}
    header, start = _header(rows, min(firsts.values()))

    def merit(place: int) -> tuple[bool, bool, bool, int]:
        # Row numbers and numbered classes may match numbered files by chance.
        cell, named = rows[firsts[place]][1][place], words("".join(header[place : place + 1]))
        return not cell.isdecimal(), not IMAGE_WORDS.isdisjoint(named), bool(named), len(hits[place])

    table = Table(file, header, rows[start:], max(firsts, key=merit), [])
    if title:
        table = replace(table, image=table.needed(title))
    elif not any(merit(table.image)[:2]) and 2 * most < min(len(sample), len(finder.pictures)):
        return None
    present: Rows = []
    absent: Rows = []
    for line, row in table.rows:
        there = row[table.image :] and finder.find(row[table.image], file[:-1])
        (present if there else absent).append((line, row))
    return replace(table, rows=present, absent=absent) if present else None


def _header(rows: Rows, first: int) -> tuple[list[str], int]:
    """The columns' titles and where the rows begin, given the first row that names an image."""
    for place in reversed(range(first)):
        titles = {"".join(words(cell)) for cell in rows[place][1]}
        known = titles & (IMAGE_WORDS | LABEL_WORDS | {"imageid", "imagename", "imagepath"})
        if known and sum(map(bool, rows[place][1])) > 1:
            return rows[place][1], place + 1
    for place in range(first):
        if len(rows[place][1]) >= len(rows[first][1]) and sum(map(bool, rows[place][1])) > 1:
            return rows[place][1], place + 1
    return [str(number + 1) for number in range(len(rows[first][1]))], first


def titled_label(table: Table, keys: LabelKeys) -> list[str]:
    """The label's column, if the user, its title or its place in a table without titles says which."""
    if given := several(keys.get("label")):
        return given if all(table.place(title) is not None for title in given) else []
    if table.header[:2] == ["1", "2"] and table.image == 0:
        return ["2"]
    others = [title for place, title in enumerate(table.header) if place != table.image]
    for wanted in LABEL_TITLES[:2]:
        if found := [title for title in others if title.lower() == wanted]:
            return found[:1]
    found = [t for t in others if "".join(words(t)) in LABEL_TITLES or LABEL_WORDS.intersection(words(t))]
    if len(found) < 2:
        return found
    columns = [table.column(title) for title in found]
    if all(flag(cell) is not None for column in columns for cell in set(column)):
        return found
    if len({len(set(column)) for column in columns} | {len(set(zip(*columns, strict=True)))}) > 1:
        raise _which_column(table, found)
    # They are a class's number and its name.
    return [min(found, key=lambda title: table.column(title)[0].isdecimal())]


def likely_label(table: Table) -> list[str]:
    """The one column that holds classes, or the one-hot ones. None in a table of captions or sizes."""
    columns = {
        title: table.column(title)
        for place, title in enumerate(table.header)
        if title and place != table.image and ASIDES.isdisjoint(words(title))
        if "".join(words(title)) not in SPLIT_TITLES
    }
    flags = [t for t, cells in columns.items() if any(cells) and None not in map(flag, _filled(cells))]
    if len(flags) > 1:
        return flags
    classes = [title for title, cells in columns.items() if 1 < len(set(cells)) <= len(cells) / 2]
    if len(classes) > 1:
        raise _which_column(table, classes)
    return classes


def _filled(cells: Sequence[str]) -> set[str]:
    return {cell for cell in cells if cell.lower() not in BLANKS}


def _which_column(table: Table, titles: Sequence[str]) -> AmbiguousLayoutError:
    doubt = f"any of the columns {listed(titles)} of '{table.name}' may hold the classes"
    return AmbiguousLayoutError(doubt, "data.labels.label", f"'{titles[0]}'")
