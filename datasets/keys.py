"""What users can say of their data, where its layout does not."""

from collections.abc import Sequence
from typing import TypedDict

NONE = "none"  # in place of a file or an array: take none
Names = str | Sequence[str]


class FolderKeys(TypedDict, total=False):
    """`data.folders`: each split's folders, relative to the data's path."""

    train: Names
    val: Names
    test: Names


class LabelKeys(TypedDict, total=False):
    """`data.labels`: the tables that hold the labels, and their columns."""

    file: Names
    image: str
    label: Names
    split: str


class ArrayKeys(TypedDict, total=False):
    """`data.arrays`: which arrays of an `.npz` are what."""

    features: Names
    images: str
    labels: str
    split: str
    names: str
    attributes: str


def several(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
