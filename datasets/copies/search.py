"""Candidates by their sketches, confirmed by their pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from refpop.common.cores import cores
from refpop.common.progress import Track
from refpop.datasets.copies.likeness import File, is_made_from, share_an_original
from refpop.datasets.copies.neighbours import Allowed, Indices, nearest
from refpop.datasets.decoding import SKETCH, Finding

CANDIDATES = 3
# Between sketches, in levels of 255: over the whole, and at any one spot of files that were saved alike.
MOST_OVERALL, MOST_IF_SAVED_ALIKE = 10, 8
MOST_IF_TWINS = 2  # of one size, each made from an original that is absent


def fineness(found: Finding) -> tuple[int, bool, int, str]:
    """Sorts the likeliest original first."""
    return -found.pixels, found.lossy, -found.file_size, found.digest


def find_sources(files: Sequence[File], allowed: Allowed, track: Track) -> dict[int, int]:
    """For each file that shows the same photograph as one that `allowed` pairs it with, that one."""
    kinds: dict[object, int] = {}
    kind = np.array([kinds.setdefault((found.size, found.coding), len(kinds)) for _, found in files])
    lossy = np.array([found.lossy for _, found in files])
    if len(kinds) < 2 and not lossy.any():
        return {}
    sketches = np.frombuffer(b"".join(found.sketch for _, found in files), np.uint8).reshape(len(files), -1)
    # In one flat colour there is nothing to recognise.
    shows = np.ptp(sketches.reshape(len(files), -1, 3), axis=1).any(1)

    def possible(ours: Indices, theirs: Indices) -> NDArray[np.bool_]:
        # Lossless files of one size differ only where someone meant them to.
        return np.asarray(allowed(ours, theirs) & shows[ours] & (lossy[ours] | (kind[ours] != kind[theirs])))

    def confirm(image: int) -> int | None:
        for place, other in enumerate(candidates[image]):
            difference = np.abs(sketches[image].astype(np.int16) - sketches[other])
            # Saving a file again as it was hardly moves its sketch.
            if kind[image] == kind[other] and (place or difference.max() > MOST_IF_SAVED_ALIKE):
                continue
            row, column = divmod(int(difference.argmax()) // 3, SKETCH)
            if _show_the_same(files[image], files[other], ((column + 0.5) / SKETCH, (row + 0.5) / SKETCH)):
                return other
            twins = lossy[image] and files[image][1].size == files[other][1].size
            if twins and difference.max() <= MOST_IF_TWINS and share_an_original(files[image], files[other]):
                return other
        return None

    candidates = nearest(sketches, CANDIDATES, MOST_OVERALL, possible)
    doubted = [image for image, others in enumerate(candidates) if others]
    if not doubted:
        return {}
    with ThreadPoolExecutor(cores()) as threads:
        sources = list(track(threads.map(confirm, doubted), len(doubted), "Comparing images"))
    return {image: source for image, source in zip(doubted, sources, strict=True) if source is not None}


def _show_the_same(one: File, other: File, suspect: tuple[float, float]) -> bool:
    source, copy = sorted((one, other), key=lambda file: fineness(file[1]))
    one_size = copy[1].size == source[1].size
    saved_alike = one_size and copy[1].coding == source[1].coding
    if is_made_from(copy, source, suspect, strict=saved_alike):
        return True
    # At one size, either may have been made from the other.
    return one_size and source[1].lossy and is_made_from(source, copy, suspect, strict=True)
