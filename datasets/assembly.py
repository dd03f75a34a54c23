"""Which of the listed items make the ImageSet, in which order and in which splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from refpop.common.seeds import derive_rng
from refpop.datasets.errors import listed
from refpop.datasets.imageset import SPLITS, UNLABELLED, ImageSet, Picture
from refpop.datasets.splits import SplitBy, split_images


@dataclass(frozen=True)
class Selection:
    max_classes: int | None = None
    split: SplitBy = "auto"
    seed: int = 0

    def classes(self, labels: Iterable[str]) -> tuple[set[str], list[str]]:
        """Those to keep, and a line that says so if any are left out."""
        names = sorted(set(labels))
        chosen = {
            names[i] for i in derive_rng(self.seed, "classes").permutation(len(names))[: self.max_classes]
        }
        line = f"data.max_classes leaves out {len(names) - len(chosen):,} of the {len(names):,} classes"
        return chosen, [line] * (len(chosen) < len(names))

    @staticmethod
    def distinct(
        digests: Sequence[str], labels: Sequence[str], given: Sequence[str]
    ) -> tuple[list[int], dict[int, int]]:
        """The places of the items to keep, in order; and for each exact copy, that of the one kept."""
        kept: dict[str, int] = {}
        copies = {}
        # Of several copies the first is kept, so a test image that is also trained on leaves the test split.
        for place in sorted(range(len(digests)), key=lambda place: SPLITS.index(given[place] or "train")):
            if (first := kept.setdefault(digests[place], place)) != place:
                copies[place] = first
        # Ordered by content, so that renaming files changes nothing.
        return sorted(kept.values(), key=lambda place: (labels[place], digests[place])), copies

    def assemble(self, pictures: Sequence[Picture], names: ArrayLike, given: ArrayLike) -> ImageSet:
        class_names, labels = np.unique(np.asarray(names), return_inverse=True)
        splits, probe = split_images(labels, np.asarray(given), self.split, derive_rng(self.seed, "splits"))
        return ImageSet(
            pictures, labels, class_names.tolist(), splits, probe, labelled=UNLABELLED not in class_names
        )

    def account(self, images: ImageSet, given: ArrayLike, source: str) -> list[str]:
        """The classes, and the splits with where they came from."""
        given = np.asarray(given)
        own = [
            s
            for s in SPLITS[1:]
            if s in given and np.array_equal(images.splits[s], np.flatnonzero(given == s))
        ]
        unseen = (
            len(test := images.splits["test"])
            and not np.isin(images.labels[test], images.training_classes).any()
        )
        drawn = f"drawn by {'class' if unseen else 'image'} with seed {self.seed}"
        if own:
            origin = f"from {source}" + "".join(
                f"; {s} {drawn}, out of train" for s in SPLITS[1:] if s not in own
            )
        else:
            origin = drawn + (f", in place of {source}" if np.isin(given, SPLITS[1:]).any() else "")
        sizes = ", ".join(f"{len(images.splits[split]):,} {split}" for split in SPLITS)
        classes = f"Classes ({len(images.class_names):,}): {listed(images.class_names)}"
        return [classes if images.labelled else "Classes: none given", f"Splits: {sizes}, {origin}"]
