"""Attribute labels that come with photographs. They lie in 0..1, with NaN where one is missing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from refpop.datasets.errors import InputError
from refpop.datasets.imageset import ImageSet
from refpop.datasets.layouts import awa2_folder, cub_folder
from refpop.datasets.tables import read_index, read_lines, read_table

Labels = tuple[list[str], NDArray[np.float64]]  # names, and values [N, A]
IMAGE_COLUMNS, CLASS_COLUMNS = ("file", "filename", "image"), ("class", "label")
WORDS = {"": np.nan, "na": np.nan, "n/a": np.nan, "true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def with_attributes(images: ImageSet, path: str | Path | None) -> ImageSet:
    """`images`, which were loaded from `path`, with their attributes. The scenes already have theirs."""
    if images.attributes is not None:
        return images
    root = Path(path or "").expanduser().absolute()
    if path and (root / "attributes.csv").is_file():
        names, values = _from_csv(images, root / "attributes.csv")
    elif path and (folder := cub_folder(root)):
        names, values = _from_cub(images, root, folder)
    elif path and (folder := awa2_folder(root)):
        names = list(read_index(folder / "predicates.txt").values())
        values = _from_class_matrix(images, folder, folder / "predicate-matrix-continuous.txt", len(names))
    else:
        raise InputError(f"data: '{path}' has no attribute labels; put an attributes.csv in the image folder")
    return replace(images, attributes=values.astype(np.float32), attribute_names=names)


def attribute_types(names: Sequence[str]) -> list[str]:
    """`has_wing_color::blue` is of the type `color`, and `shape: star` of the type `shape`."""
    return [name.partition(":")[0].rpartition("_")[2] if ":" in name else "" for name in names]


def _from_cub(images: ImageSet, root: Path, folder: Path) -> Labels:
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
        image, attribute, present = np.loadtxt(read_lines(per_image), np.int64, usecols=(0, 1, 2), ndmin=2).T
        table = np.full((max(image.max(), *ids.values()) + 1, len(names)), np.nan)
        table[image, attribute - 1] = present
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
    for name in images.class_names:
        if name not in by_class:
            raise InputError(f"data: '{path}' has no row for the class '{name}'; add one")
    return np.array([by_class[name] for name in images.class_names])[images.labels]


def _from_csv(images: ImageSet, path: Path) -> Labels:
    header, rows = read_table(
        path,
        lambda row: row[0] in IMAGE_COLUMNS + CLASS_COLUMNS and any(row[1:]),
        "'file' or 'class', then the attributes' names",
    )
    while not header[-1]:
        header.pop()
    names, table = header[1:], {}
    for name, uses in Counter(names).items():
        if uses > 1 or not name:
            raise InputError(
                f"data: '{path}' has a blank or repeated column name '{name}'; name each column once"
            )
    for line, (key, *cells) in rows:
        key = key.replace("\\", "/").removeprefix("./")
        if key in table:
            raise InputError(f"data: line {line} of '{path}' repeats '{key}'; keep one row")
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"data: line {line} of '{path}' has {len(cells)} values for {len(names)} attributes"
            )
        table[key] = np.array([_value(cell, path, line) for cell in cells[: len(names)]])
    if header[0].lower() in CLASS_COLUMNS:
        return names, _per_image(images, table, path)
    # A bare file name will do where only one image has it.
    bare = Counter(PurePosixPath(picture.name).name for picture in images.pictures)
    values = []
    for picture in images.pictures:
        short = PurePosixPath(picture.name).name
        key = short if picture.name not in table and bare[short] == 1 else picture.name
        if key not in table:
            raise InputError(
                f"data: '{path}' has no row for the file '{picture.name}'; add one with that path"
            )
        values.append(table[key])
    return names, np.array(values)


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
