"""Attribute labels that come with photographs. They lie in 0..1, with NaN where one is missing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from refpop.common.errors import InputError
from refpop.datasets.errors import listed
from refpop.datasets.imageset import ImageSet
from refpop.datasets.layouts.public import awa2_folder, cub_folder
from refpop.datasets.tables import plain, read_index, read_lines, read_table

Labels = tuple[list[str], NDArray[np.float64]]  # names, and values [N, A]
IMAGE_COLUMNS, CLASS_COLUMNS = ("file", "filename", "image"), ("class", "label")
NOTE_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks")
WORDS = {"": np.nan, "na": np.nan, "n/a": np.nan, "true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
NOT_VISIBLE = 1  # among CUB's certainties


def with_attributes(images: ImageSet, path: str | Path | None, format_1: bool = False) -> ImageSet:
    """`images`, which were loaded from `path`, with their attributes. Scenes and arrays already have theirs.

    What CUB marks as not visible is missing, except in a run saved in `format_1`, where it was absent.
    """
    if images.attributes is not None:
        return images
    root = Path(path or "").expanduser().absolute()
    if path and (root / "attributes.csv").is_file():
        (names, values), notes = _from_csv(images, root / "attributes.csv")
        source = "attributes.csv" + (f", less its columns of text ({listed(notes)})" if notes else "")
    elif path and (folder := cub_folder(root)):
        names, values = _from_cub(images, root, folder, format_1)
        source = "CUB's attributes/"
    elif path and (folder := awa2_folder(root)):
        names = list(read_index(folder / "predicates.txt").values())
        source = "predicate-matrix-continuous.txt"
        values = _from_class_matrix(images, folder, folder / source, len(names))
    elif root.is_file():
        raise InputError(f"data: '{path}' has no attribute labels; add an array named 'attributes'")
    else:
        raise InputError(f"data: '{path}' has no attribute labels; put an attributes.csv in the image folder")
    account = [*images.account, f"Attributes ({len(names):,}): {listed(names, 3)}, from {source}"]
    return replace(images, attributes=values.astype(np.float32), attribute_names=names, account=account)


def attribute_types(names: Sequence[str]) -> list[str]:
    """`has_wing_color::blue` is of the type `color`, and `shape: star` of the type `shape`."""
    return [name.partition(":")[0].rpartition("_")[2] if ":" in name else "" for name in names]


def _from_cub(images: ImageSet, root: Path, folder: Path, format_1: bool) -> Labels:
    # The official archive unpacks the names beside its main folder.
    places = [place / "attributes.txt" for place in (folder / "attributes", folder, folder.parent)]
    names = list(read_index(next((place for place in places if place.is_file()), places[-1])).values())
    per_image = folder / "attributes" / "image_attribute_labels.txt"
    if not per_image.is_file():
        matrix = folder / "attributes" / "class_attribute_labels_continuous.txt"
        return names, _from_class_matrix(images, folder, matrix, len(names))
    prefix = (folder / "images").relative_to(root).as_posix()
    ids = {f"{prefix}/{file}": int(image) for image, file in read_index(folder / "images.txt").items()}
    try:
        lines = read_lines(per_image)
        columns = range(min(4, max(3, len(lines[0].split()))))
        image, attribute, present, *certainty = np.loadtxt(lines, np.int64, usecols=columns, ndmin=2).T
        table = np.full((max(image.max(), *ids.values()) + 1, len(names)), np.nan)
        table[image, attribute - 1] = present
        if certainty and not format_1:
            hidden = certainty[0] == NOT_VISIBLE
            table[image[hidden], attribute[hidden] - 1] = np.nan
    except (IndexError, ValueError):
        raise InputError(
            f"data: each line of '{per_image}' should start with image, attribute, 0 or 1"
        ) from None
    return names, table[[ids[picture.name] for picture in images.pictures]]


def _from_class_matrix(images: ImageSet, folder: Path, path: Path, width: int) -> NDArray[np.float64]:
    """Percentages, with a row for each line of classes.txt. A negative one is missing."""
    classes, lines = list(read_index(folder / "classes.txt").values()), read_lines(path)
    try:
        matrix = np.loadtxt(lines, ndmin=2)
    except ValueError:
        matrix = np.empty(0)
    if matrix.shape != (len(classes), width):
        raise InputError(f"data: '{path}' should hold {len(classes)} rows of {width} numbers")
    return _per_image(
        images, dict(zip(classes, np.where(matrix < 0, np.nan, matrix / 100), strict=True)), path
    )


def _per_image(
    images: ImageSet, by_class: Mapping[str, NDArray[np.float64]], path: Path
) -> NDArray[np.float64]:
    loosely = {plain(name): row for name, row in by_class.items()}
    for name in images.class_names:
        if plain(name) not in loosely:
            raise InputError(f"data: '{path}' has no row for the class '{name}'; add one")
    return np.array([by_class.get(name, loosely[plain(name)]) for name in images.class_names])[images.labels]


def _from_csv(images: ImageSet, path: Path) -> tuple[Labels, list[str]]:
    keyed_by, names, table, notes = _read_csv(path)
    if keyed_by in CLASS_COLUMNS:
        return (names, _per_image(images, table, path)), notes
    loosely = {plain(name): row for name, row in table.items()}
    # A bare file name will do where only one image has it.
    bare = [plain(PurePosixPath(picture.name).name) for picture in images.pictures]
    uses, values = Counter(bare), []
    for picture, short in zip(images.pictures, bare, strict=True):
        key = short if plain(picture.name) not in loosely and uses[short] == 1 else plain(picture.name)
        if key not in loosely:
            raise InputError(
                f"data: '{path}' has no row for the file '{picture.name}'; add one with that path"
            )
        values.append(table.get(picture.name, loosely[key]))
    return (names, np.array(values)), notes


def _read_csv(path: Path) -> tuple[str, list[str], dict[str, NDArray[np.float64]], list[str]]:
    """What its rows stand for, the attributes' names, the values by row, and any columns of notes."""
    keys = IMAGE_COLUMNS + CLASS_COLUMNS
    header, rows = read_table(
        path,
        lambda row: any(key in row for key in keys) and sum(map(bool, row)) > 1,
        "'file' or 'class', and the attributes' names",
    )
    titles = [title.lower() for title in header]
    keyed_by = next(key for key in keys if key in titles)
    columns = [place for place, title in enumerate(titles) if title and title not in keys]
    notes = [
        place
        for place in columns
        if _is_text([cells[place] for _, cells in rows if cells[place:]], titles[place])
    ]
    columns = [place for place in columns if place not in notes]
    names, table = [header[place] for place in columns], {}
    if not names:
        raise InputError(f"data: '{path}' has no column for an attribute; add one")
    for name, uses in Counter(names).items():
        if uses > 1:
            raise InputError(f"data: '{path}' has the repeated column name '{name}'; name each column once")
    key_column = titles.index(keyed_by)
    # A first column with no name is a row number.
    used = {0, *(place for place, title in enumerate(titles) if title)}
    for line, cells in rows:
        if len(cells) <= max(key_column, *columns) or any(
            cell for place, cell in enumerate(cells) if place not in used
        ):
            raise InputError(
                f"data: line {line} of '{path}' has {len(cells) - 1} values for {len(names)} attributes; "
                "give each column a name, and each row a cell in it"
            )
        key = cells[key_column].replace("\\", "/").removeprefix("./")
        if not key or key in table:
            fault = f"repeats '{key}'; keep one row" if key else f"has no {keyed_by}"
            raise InputError(f"data: line {line} of '{path}' {fault}")
        table[key] = np.array([_value(cells[place], path, line) for place in columns])
    return keyed_by, names, table, [header[place] for place in notes]


def _is_text(cells: Sequence[str], title: str) -> bool:
    """A column of notes. One slip among numbers does not make it one."""
    filled = [cell.lower() for cell in cells if cell]
    prose = sum(
        cell not in WORDS and cell != "nan" and any(map(str.isalpha, cell.replace("e", "")))
        for cell in filled
    )
    return title in NOTE_COLUMNS or 2 * prose > len(filled)


def _value(cell: str, path: Path, line: int) -> float:
    if cell.lower() in WORDS:
        return WORDS[cell.lower()]
    try:
        # No value reaches 1,000, so a comma can only be a decimal one.
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        value = -1
    if value < 0 or value > 1:
        raise InputError(
            f"data: line {line} of '{path}' holds '{cell}'; use a number from 0 to 1, or a blank"
        )
    return value
