"""What a run keeps of its images, so that it can tell them again."""

from collections.abc import Mapping
from typing import Any

from refpop.datasets.imageset import SPLITS, ImageSet


def identity(images: ImageSet) -> str:
    """Found clusters are no part of it, so it is known before they are."""
    return images.fingerprint if images.labelled else images.pixel_fingerprint


def record(images: ImageSet) -> dict[str, Any]:
    return {
        "fingerprint": identity(images),
        "images": len(images),
        "training_classes": [images.class_names[label] for label in images.training_classes],
        "digests": [picture.digest for picture in images.pictures],
        "clusters": None if images.labelled else images.labels.tolist(),
        "labels": images.labels.tolist(),
        "class_names": list(images.class_names),
        **{split: images.splits[split].tolist() for split in SPLITS},
        "probe": images.probe.tolist(),
        "features": bool(images.arrays),
        "account": list(images.account),
    }


def matches(images: ImageSet, recorded: Mapping[str, Any]) -> bool:
    # Without labels, the fingerprint does not tell val from test.
    return bool(
        identity(images) == recorded["fingerprint"] and images.splits["test"].tolist() == recorded["test"]
    )


def change(images: ImageSet, recorded: Mapping[str, Any]) -> str:
    """How the images differ from those recorded."""
    counts, known = f"{recorded['images']} images then, {len(images)} now", set(recorded["digests"])
    if new := [picture.name for picture in images.pictures if picture.digest not in known]:
        return f"{counts}; {len(new)} new or edited, such as '{new[0]}'"
    if len(images) == len(known):
        return "the images are the same, but a label, an attribute or a split has changed"
    return counts
