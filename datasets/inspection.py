"""Look at every listed file once: which can be read, and which are copies."""

import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from refpop.common.cache import cached, hash_file
from refpop.common.cores import cores
from refpop.common.errors import InputError
from refpop.common.progress import Track
from refpop.datasets.copies import near_copies
from refpop.datasets.decoding import Finding, Photograph, inspect, readable_formats
from refpop.datasets.imageset import SPLITS, Picture
from refpop.datasets.layouts import Entry

Item = tuple[Picture, str, str]  # with its class, and any split that it was given


def read_files(
    root: Path, entries: list[Entry], track: Track, copies: bool = True, format_1: bool = False
) -> tuple[list[Item], dict[str, str], dict[str, str]]:
    """The usable images; why each other file is not; and each near copy, with the file that stands for it.

    Without `copies`, near copies are not looked for. `format_1` gives both the pixels and the near copies that
    a run saved in format 1 had.
    """
    items: list[tuple[Item, Finding]] = []
    skipped = {}
    for entry, found in zip(entries, _inspect_all(entries, track, format_1), strict=True):
        name = Path(os.path.relpath(entry.path, root)).as_posix()
        if fault := entry.fault or found.fault:
            skipped[name] = fault
        else:
            photograph = Photograph(entry.path, name, found.digest, entry.box, format_1)
            items.append(((photograph, entry.label, entry.split or ""), found))
    if not items:
        example = "".join(f"; {name}: {fault}" for name, fault in list(skipped.items())[:1])
        raise InputError(f"data: none of the {len(entries)} images listed in '{root}' can be read{example}")
    if not copies:
        return [item for item, _ in items], skipped, {}
    # Of near copies the one in train is kept, or else the finest.
    ranked = sorted(
        items, key=lambda pair: (rank(pair[0]), -pair[1].pixels, -pair[1].file_size, pair[1].digest)
    )
    first = {pair[1].digest: pair for pair in reversed(ranked)}
    distinct = [pair for pair in ranked if first[pair[1].digest] is pair]
    pairs = near_copies([found for _, found in distinct])
    kept_for = {distinct[copy][1].digest: distinct[original][0][0].name for copy, original in pairs.items()}
    dropped = {item[0].name: kept_for[found.digest] for item, found in items if found.digest in kept_for}
    return [item for item, found in items if found.digest not in kept_for], skipped, dropped


def rank(item: Item) -> int:
    return SPLITS.index(item[2] or "train")


def _inspect_all(entries: list[Entry], track: Track, format_1: bool) -> list[Finding]:
    """Files are decoded once; later, only hashed."""

    def look(entry: Entry) -> Finding:
        return Finding() if entry.fault else inspect(entry.path, entry.box, format_1)

    with ThreadPoolExecutor(cores()) as threads:
        contents = list(track(threads.map(_content_key, entries), len(entries), "Reading files"))

        def build(folder: Path) -> None:
            with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a file is in its finding
                findings = list(track(threads.map(look, entries), len(entries), "Checking images"))
            (folder / "findings.json").write_text(json.dumps(findings))

        folder = cached("images", (contents, readable_formats(), format_1), build)
    return [Finding(*found) for found in json.loads((folder / "findings.json").read_text())]


def _content_key(entry: Entry) -> object:
    try:
        return entry.fault or (hash_file(entry.path), entry.box)
    except OSError as error:
        return error.strerror
