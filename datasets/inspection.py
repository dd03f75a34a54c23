"""Look at every listed file once: which can be read, and which are copies."""

import json
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from refpop.common.cache import cached, hash_file
from refpop.common.cores import cores
from refpop.common.errors import InputError
from refpop.common.progress import Track, silent
from refpop.datasets.copies.format_1 import near_copies_in_format_1
from refpop.datasets.copies.likeness import File
from refpop.datasets.copies.search import find_sources, fineness
from refpop.datasets.decoding import Finding, Photograph, inspect, readable_formats
from refpop.datasets.imageset import SPLITS, Picture
from refpop.datasets.layouts import Entry

Item = tuple[Picture, str, str]  # with its class, and any split that it was given


def read_files(
    root: Path, entries: list[Entry], track: Track, copies: bool = True, format_1: bool = False
) -> tuple[list[Item], dict[str, str], dict[str, str]]:
    """The usable images; why each other file is not; and each near copy, with the file that stands for it.

    Without `copies`, near copies are not looked for. `format_1` gives both the pixels and the near copies
    that a run saved in format 1 had.
    """
    items: list[tuple[Item, File]] = []
    skipped = {}
    for entry, found in zip(entries, _inspect_all(entries, track, format_1), strict=True):
        name = Path(os.path.relpath(entry.path, root)).as_posix()
        if fault := entry.fault or found.fault:
            skipped[name] = fault
        else:
            photograph = Photograph(entry.path, name, found.digest, entry.box, format_1)
            items.append(((photograph, entry.label, entry.split or ""), (entry.path, found)))
    if not items:
        example = "".join(f"; {name}: {fault}" for name, fault in list(skipped.items())[:1])
        raise InputError(f"data: none of the {len(entries)} images listed in '{root}' can be read{example}")
    listed = [item for item, _ in items]
    if not copies:
        return listed, skipped, {}
    # Of near copies the one in train is kept, or else the finest.
    items.sort(key=lambda pair: (rank(pair[0]), -pair[1][1].pixels, -pair[1][1].file_size, pair[1][1].digest))
    files = [file for _, file in items]
    kept_for = _kept_in_format_1(files) if format_1 else _kept(files, track)
    # Of files with the very same pixels, loading keeps the first.
    names = {picture.digest: picture.name for picture, _, _ in sorted(listed, key=rank)[::-1]}
    dropped = {each.name: names[kept_for[each.digest]] for each, _, _ in listed if each.digest in kept_for}
    return [item for item in listed if item[0].digest not in kept_for], skipped, dropped


def rank(item: Item) -> int:
    return SPLITS.index(item[2] or "train")


def copies_among(offered: Sequence[Picture], known: Sequence[Picture], track: Track = silent) -> set[int]:
    """The offered pictures that are a known one, or a near copy of one. Only files can be near copies."""
    digests = {picture.digest for picture in known}
    same = {index for index, picture in enumerate(offered) if picture.digest in digests}
    new = {i: each for i, each in enumerate(offered) if isinstance(each, Photograph) and i not in same}
    old = [each for each in known if isinstance(each, Photograph)]
    if not new or not old:
        return same
    # Whole, since each may come with another box, or with none.
    ours, theirs = (
        [(entry.path, found) for entry, found in zip(entries, _inspect_all(entries, track), strict=True)]
        for entries in ([Entry(each.path, "", None) for each in side] for side in (new.values(), old))
    )
    asked, told = _distinct(ours), _distinct(theirs)
    digests = {found.digest for _, found in told}
    digests |= {asked[copy][1].digest for copy in _sources(asked + told, track, offered=len(asked))}
    return same | {index for index, (_, found) in zip(new, ours, strict=True) if found.digest in digests}


def _kept(ranked: Sequence[File], track: Track) -> dict[str, str]:
    """By digest, each near copy and the first in rank that shows its photograph."""
    files = _distinct(ranked)
    # Each file has at most one source, a finer one, so a thumbnail that fits two images does not join them.
    original = {found.digest: found.digest for _, found in files}
    for copy, source in sorted(_sources(files, track).items()):
        original[files[copy][1].digest] = original[files[source][1].digest]
    first = {original[found.digest]: found.digest for _, found in reversed(ranked)}
    return {digest: first[group] for digest, group in original.items() if first[group] != digest}


def _kept_in_format_1(ranked: Sequence[File]) -> dict[str, str]:
    first: dict[str, Finding] = {}
    for _, found in ranked:
        first.setdefault(found.digest, found)
    digests, pairs = list(first), near_copies_in_format_1(list(first.values()))
    return {digests[copy]: digests[original] for copy, original in pairs.items()}


def _distinct(files: Sequence[File]) -> list[File]:
    """Finest first. Of files with the same pixels a lossy one is taken, since it tells what was lost."""
    ordered = sorted((file for file in files if not file[1].fault), key=lambda file: fineness(file[1]))
    return sorted({file[1].digest: file for file in ordered}.values(), key=lambda file: fineness(file[1]))


def _sources(files: Sequence[File], track: Track, offered: int | None = None) -> dict[int, int]:
    """Each file's source among those before it; or that of the first `offered`, among the rest."""

    def build(folder: Path) -> None:
        with warnings.catch_warnings(action="ignore"):
            sources = find_sources(
                files,
                np.greater
                if offered is None
                else lambda ours, theirs: (ours < offered) & (theirs >= offered),
                track,
            )
        (folder / "sources.json").write_text(json.dumps(list(sources.items())))

    folder = cached(
        "images", ("sources", [(found.digest, found.coding) for _, found in files], offered), build
    )
    return dict(json.loads((folder / "sources.json").read_text()))


def _inspect_all(entries: list[Entry], track: Track, format_1: bool = False) -> list[Finding]:
    """Files are decoded once; later, only hashed."""

    def look(entry: Entry) -> Finding:
        return Finding() if entry.fault else inspect(entry.path, entry.box, format_1)

    with ThreadPoolExecutor(cores()) as threads:
        contents = list(track(threads.map(_content_key, entries), len(entries), "Reading files"))

        def build(folder: Path) -> None:
            with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a file is in its finding
                findings = list(track(threads.map(look, entries), len(entries), "Checking images"))
            (folder / "findings.json").write_text(json.dumps([found[:-1] for found in findings]))
            (folder / "sketches").write_bytes(b"".join(found.sketch for found in findings))

        folder = cached("images", ("findings", contents, readable_formats(), format_1), build)
    with (folder / "sketches").open("rb") as sketches:
        return [
            Finding(fault, digest, tuple(size), coding, file_size, sketches.read(len(Finding().sketch)))
            for fault, digest, size, coding, file_size in json.loads((folder / "findings.json").read_text())
        ]


def _content_key(entry: Entry) -> object:
    try:
        return entry.fault or (hash_file(entry.path), entry.box)
    except OSError as error:
        return error.strerror
