"""From a file's arrays to an ImageSet."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refpop.common.errors import InputError
from refpop.datasets.arrays.columns import Texts, as_attributes, as_column, as_labels, as_splits, as_text
from refpop.datasets.arrays.contents import Array, Contents, check_lengths
from refpop.datasets.arrays.roles import as_pictures
from refpop.datasets.assembly import Selection
from refpop.datasets.decoding import resize
from refpop.datasets.errors import listed
from refpop.datasets.imageset import UNLABELLED, ImageSet, Indices, Picture

BLOCK = 2**22  # values that are copied at a time


@dataclass(frozen=True, slots=True)
class Row:
    """One item's features."""

    name: str
    digest: str
    values: NDArray[np.float32] = field(repr=False, compare=False)

    def open(self, size: int) -> Image.Image:
        """As a square of greys, so that it can be shown where an image would be."""
        side = int(np.ceil(np.sqrt(len(self.values))))
        greys = np.resize(255 * (self.values - self.values.min()) / (np.ptp(self.values) or 1), (side, side))
        return (
            Image.fromarray(greys.astype(np.uint8))
            .resize((size, size), Image.Resampling.NEAREST)
            .convert("RGB")
        )


@dataclass(frozen=True, slots=True)
class RawImage:
    name: str
    digest: str
    pixels: NDArray[np.uint8] = field(repr=False, compare=False)  # [height, width, channels]

    def open(self, size: int) -> Image.Image:
        image = Image.fromarray(self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels)
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return resize(image.convert("RGB"), size)


def load_contents(contents: Contents, selection: Selection, labels_as_printed: bool = False) -> ImageSet:
    """This uses up the arrays of `contents`, so that a large one is in memory only once.

    With `labels_as_printed`, no label counts as missing: NaN is a class, as it was in format 1.
    """
    path, titles, columns = contents.path, contents.titles, contents.columns
    seen = contents.features if contents.images is None else {titles["images"]: contents.images}
    check_lengths(seen | {titles[role]: column for role, column in columns.items()}, path)
    if contents.images is None:
        seen = {name: _as_features(seen.pop(name), name, path) for name in list(seen)}
        prefixes = [name.encode() for name in seen]
        kinds = [f"'{name}' ({array.shape[1]:,} wide)" for name, array in seen.items()]
        account = [f"Layout: features, from the array {kinds[0]}"]
        account += [f"Other arrays that agents can see: {listed(kinds[1:])}"] * (len(kinds) > 1)
    else:
        pixels, scale = _as_pixels(contents.images, titles["images"], path)
        seen, prefixes = {"": pixels}, [f"{pixels.shape[1:]}".encode()]
        size = f"{pixels.shape[2]} x {pixels.shape[1]}"
        account = [f"Layout: images of {size} pixels, from the array '{titles['images']}'{scale}"]
    count = len(next(iter(seen.values())))

    def column(role: str, read: Callable[[Array, str, Path], Texts], default: Texts) -> Texts:
        return read(columns[role], titles[role], path) if role in columns else default

    read_labels = (lambda array, *_: array.astype(str)) if labels_as_printed else as_labels
    labels = column("labels", read_labels, np.full(count, UNLABELLED))
    known = (labels != "") | labels_as_printed
    given = column("split", as_splits, np.full(count, ""))
    numbered = np.strings.add("row ", np.arange(count).astype(str))
    names = column("names", lambda array, *where: as_column(array, "names", *where), numbered).tolist()
    chosen, left_out = selection.classes(labels[known].tolist())
    rows = np.flatnonzero(np.isin(labels, list(chosen)))
    digests = [_digest(prefixes, [array[row] for array in seen.values()]) for row in rows.tolist()]
    order, copies = selection.distinct(digests, labels[rows].tolist(), given[rows].tolist())
    kept, seen = rows[order], {name: _reordered(array, rows[order]) for name, array in seen.items()}
    kind = Row if contents.images is None else RawImage
    pictures: list[Picture] = [
        kind(names[rows[place]], digests[place], values)
        for place, values in zip(order, next(iter(seen.values())), strict=True)
    ]
    images = replace(
        selection.assemble(pictures, labels[kept], given[kept]),
        arrays=seen if contents.images is None else {},
        duplicate_files={names[rows[copy]]: names[rows[first]] for copy, first in copies.items()},
    )
    images = _with_class_names(images, contents)
    if "attributes" in columns:
        found, values = as_attributes(
            columns["attributes"], contents.attribute_names, titles["attributes"], path
        )
        images = replace(images, attributes=values[kept], attribute_names=found)
    account += [
        f"{role.title()}: the array '{titles[role]}'" for role in ("labels", "attributes") if role in columns
    ]
    if blank := int((~known).sum()):
        left_out.append(f"Passed over {blank:,} rows that have no label")
    if contents.passed:
        left_out.append(f"Passed over the arrays {listed(contents.passed)}")
    source = titles.get("splits from") or (f"the array '{titles['split']}'" if "split" in columns else "")
    return replace(images, account=[*account, *selection.account(images, given[kept], source), *left_out])


def _digest(prefixes: list[bytes], values: list[Array]) -> str:
    digest = hashlib.sha256()
    for prefix, row in zip(prefixes, values, strict=True):
        digest.update(prefix)
        digest.update(row.data)
    return digest.hexdigest()[:32]


def _reordered(array: Array, rows: Indices) -> Array:
    """`array[rows]`, made in the array's own memory unless it is much smaller."""
    if 4 * len(rows) < len(array):
        return array[rows]
    flat = array.reshape(len(array), -1)
    step = max(1, BLOCK // len(rows))
    for start in range(0, flat.shape[1], step):
        flat[: len(rows), start : start + step] = flat[rows, start : start + step]
    return array[: len(rows)]


def _as_features(array: Array, name: str, path: Path) -> NDArray[np.float32]:
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise InputError(f"data: '{name}' in '{path}' should hold numbers, one row for each item")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(array, np.float32).reshape(len(array), -1)
    for row in np.flatnonzero(~(np.isfinite(values.min(1)) & np.isfinite(values.max(1))))[:1]:
        raise InputError(f"data: row {row} of '{name}' in '{path}' holds NaN or infinity")
    return values


def _as_pixels(array: Array, name: str, path: Path) -> tuple[NDArray[np.uint8], str]:
    """Eight bits, on one scale for all the images; and a few words on that scale, unless it is 0 to 255."""
    if (pictures := as_pictures(array)) is None:
        raise InputError(
            f"data: '{name}' in '{path}' has the shape {array.shape}, which is not that of images; "
            "save [images, height, width] with any channels last, or name it as data.arrays.features"
        )
    low, high = min(0.0, float(array.min())), float(array.max())
    if not np.isfinite([array.min(), high]).all():
        raise InputError(f"data: '{name}' in '{path}' holds NaN or infinity")
    if low == 0 and high <= 255:
        high = 1 if high <= 1 else 255 if high > 32 else high
    if array.dtype == np.uint8 and high == 255:
        return np.ascontiguousarray(pictures), ""
    in_place = pictures.dtype == np.uint8 and pictures.flags.c_contiguous
    pixels = pictures if in_place else np.empty(pictures.shape, np.uint8)
    step = max(1, BLOCK // pictures[0].size)
    for start in range(0, len(pixels), step):
        block = pictures[start : start + step].astype(np.float32)
        pixels[start : start + step] = np.rint((block - low) * (255 / ((high - low) or 1)))
    return pixels, "" if (low, high) == (0, 255) else f", with {low:.3g} as black and {high:.3g} as white"


def _with_class_names(images: ImageSet, contents: Contents) -> ImageSet:
    """Classes that are numbered take the names that the file lists for them."""
    if contents.class_names is None:
        return images
    names = {str(number): name for number, name in enumerate(as_text(contents.class_names).tolist())}
    if not names.keys() >= set(images.class_names) or len(set(names.values())) < len(names):
        return images
    return replace(images, class_names=[names[number] for number in images.class_names])
