"""Segmentation masks, which lie beside images and are not to be played."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refpop.datasets.decoding import decode
from refpop.datasets.layouts.files import Parts, shown, stem, suffix
from refpop.datasets.tables import words

PLAINLY_MASKS = frozenset({"mask", "masks", "segmentation", "segmentations", "trimap", "trimaps"})
MASK_WORDS = PLAINLY_MASKS.union(
    ("seg", "segs", "matte", "mattes", "alpha", "gt", "groundtruth", "truth"),
    ("annotation", "annotations", "ann", "label", "labels"),
)
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages", "rgb", "sat"})
SAMPLE = 7
# Of a mask's pixels, the share that equal the next one is at least this. A photograph's is far lower.
FLATNESS = 0.75


def find_masks(root: Path, pictures: Sequence[Parts]) -> dict[str, list[Parts]]:
    """By where they lie: pictures that are named as masks, are named after other images, and look like masks.

    Names alone would not do, since `mask/1.jpg` and `no_mask/1.jpg` are classes.
    """
    folders = {folder: _mask_folder(folder) for folder in {file[:-1] for file in pictures}}
    lossy = {(*file[:-1], stem(file[-1])) for file in pictures if suffix(file[-1]) in (".jpg", ".jpeg")}
    suspects, others = defaultdict(list), []
    for file in pictures:
        if place := folders[file[:-1]]:
            suspects[place].append(file)
        elif found := MASK_WORDS.intersection(words(stem(file[-1]))):
            suspects[f"*{min(found)}*"].append(file)
        elif suffix(file[-1]) == ".png" and (*file[:-1], stem(file[-1])) in lossy:
            suspects["*.png"].append(file)
        else:
            others.append(file)
    if not suspects:
        return {}
    images = {_subject(file): file for file in others}
    uses, masks = Counter(map(_subject, others)), {}
    for place, files in suspects.items():
        pairs = [(file, images[name]) for file in files if (name := _subject(file)) in images]
        if 2 * len(pairs) > len(files):
            sample = pairs[:: max(1, len(pairs) // SAMPLE)]
            ours, theirs = np.median([[_flatness(root, file) for file in pair] for pair in sample], 0)
            # A class of drawings is flat too, and its files may be numbered as those of other classes are.
            share = len(pairs) / sum(uses[name] for name in {_subject(file) for file, _ in pairs})
            if PLAINLY_MASKS.intersection(words(place)):
                alongside = theirs < FLATNESS or share > 2 / 3
            else:
                alongside = theirs < FLATNESS and share >= 1 / 2
            if ours >= FLATNESS and alongside:
                masks[place] = files
    return masks


def _mask_folder(folder: Parts) -> str:
    """The path down to the last folder that is named as one of masks, unless one of images follows."""
    for depth in range(len(folder), 0, -1):
        if MASK_WORDS.intersection(said := words(folder[depth - 1])):
            return shown(folder[:depth])
        if IMAGE_WORDS.intersection(said):
            break
    return ""


def _subject(file: Parts) -> Parts:
    """What the names of an image and of its mask share."""
    name = words(stem(file[-1]))
    return tuple(word for word in name if word not in MASK_WORDS and word not in IMAGE_WORDS)


def _flatness(root: Path, file: Parts) -> float:
    try:
        pixels = np.asarray(decode(root.joinpath(*file), at_least=512))
    except Exception:  # it is reported when the images are read
        return 0.0
    return float((pixels[:, 1:] == pixels[:, :-1]).all(-1).mean()) if pixels.shape[1] > 1 else 0.0
