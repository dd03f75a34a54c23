"""The files below a folder, and what a layout makes of them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from refpop.datasets.decoding import IMAGE_SUFFIXES, Box
from refpop.datasets.tables import plain

Parts = tuple[str, ...]  # a path below the data's folder

LITTER = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
OUR_FILES = ("run.json", "study.json", "evaluation.json", "newcomer.json")
OUR_FIGURES = ("cka.png", "cross_play.png", "curves.png", "newcomer.png", "rewards.png")
# Pictures that users should be told about, where other files are just passed over.
UNREAD_SUFFIXES = frozenset({".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef"}) - IMAGE_SUFFIXES


@dataclass(frozen=True)
class Entry:
    """One listed file. `split` is set when the layout itself assigns one."""

    path: Path
    label: str
    split: str | None = None
    box: Box | None = None
    fault: str = ""  # why it is left out unread


@dataclass(frozen=True)
class Listing:
    layout: str
    entries: list[Entry]
    splits_from: str = ""
    notes: list[str] = field(default_factory=list)
    unlabelled: dict[Parts, list[Parts]] = field(default_factory=dict)  # folders that were passed over


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def shown(folder: Parts) -> str:
    return "/".join(folder) + "/"


def is_picture(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES or suffix(name) in UNREAD_SUFFIXES


def entry(root: Path, file: Parts, label: str, split: str | None = None, fault: str = "") -> Entry:
    path = root.joinpath(*file)
    if suffix(file[-1]) in UNREAD_SUFFIXES:
        fault = f"{path.suffix} files are not read; save it as JPEG"
    return Entry(path, label, split, fault=fault)


def files_below(folder: Path, above: Parts = (), ancestors: frozenset[Path] = frozenset()) -> Iterator[Parts]:
    """In order of name, less the litter of operating systems and the figures that refpop drew."""
    if (real := folder.resolve()) in ancestors:  # a symlink may loop
        return
    with os.scandir(folder) as found:
        children = {c.name: c for c in found if not (c.name.startswith(".") or c.name in LITTER)}
    if ours := [name for name in OUR_FILES if name in children and _is_ours(folder / name)]:
        drawn = [f"{stem(name)}.png" for name in children if suffix(name) == ".pdf"]
        for name in (*OUR_FIGURES, *drawn, *(["figures"] if "run.json" in ours else [])):
            children.pop(name, None)
    for name in sorted(children):
        if os.path.isdir(children[name]):  # noqa: PTH112
            yield from files_below(folder / name, (*above, name), ancestors | {real})
        else:
            yield (*above, name)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(rb'\{\s*"format": \d', file.read(64)) is not None


def branches(files: Iterable[Parts], depth: int) -> tuple[dict[str, list[Parts]], list[Parts]]:
    """Of files that share their first `depth` folders: those in each next folder, and those in none."""
    folders: dict[str, list[Parts]] = defaultdict(list)
    loose: list[Parts] = []
    for file in files:
        (folders[file[depth]] if len(file) > depth + 1 else loose).append(file)
    return dict(folders), loose


def spelt_alike(entries: Sequence[Entry]) -> list[Entry]:
    """`test/Cat` is the class `train/cat`, and not one that training never saw."""
    trained = {each.label for each in entries if each.split == "train"}
    spelling = {plain(label): label for label in sorted(trained)}
    return [
        each if each.label in trained else replace(each, label=spelling.get(plain(each.label), each.label))
        for each in entries
    ]


def spelt_as_first(entries: Sequence[Entry]) -> list[Entry]:
    """In a table, `Cat` and `cat` are one class."""
    spelling = {plain(label): label for label in reversed(dict.fromkeys(each.label for each in entries))}
    return [replace(each, label=spelling[plain(each.label)]) for each in entries]
