"""From a config's `data` and `vision` to images, views and trunks. Both games start here."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from refpop.agents.encoders.clustering import with_clusters
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.datasets import format_1
from refpop.datasets.assembly import Selection
from refpop.datasets.attributes import with_attributes
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import ImageSet
from refpop.datasets.loading import load_images
from refpop.datasets.records import change, matches
from refpop.datasets.views import Views
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.schema import Setting


def make_images(config: Setting, track: Track = silent) -> ImageSet:
    keys = config.data.model_dump(exclude={"views", "clusters", "decoder"}, exclude_defaults=True)
    return load_images(**keys, seed=config.seed, track=track)


def reopen_images(
    config: Setting, manifest: Mapping[str, Any], track: Track = silent, folder: Path | None = None
) -> ImageSet:
    """The images that the run in `folder` was trained on, with its clusters or, for listeners, attributes."""
    listeners, refusal, nearest = isinstance(config, ListenersConfig), None, []
    try:
        today = [make_images(config, track)]
    except InputError as error:
        today, refusal = [], error
    data = config.data
    selection = Selection(data.max_classes, data.split, config.seed)
    earlier = format_1.readings(Path(data.path), selection, manifest, track) if data.path else ()
    for images in chain(today, earlier):
        for old in (False, True) if listeners and len(images) == manifest["images"] else ():
            if matches(labelled := with_attributes(images, data.path, format_1=old), manifest):
                return labelled
        if not listeners and matches(images, manifest):
            return images if images.labelled else with_clusters(images, np.array(manifest["clusters"]))
        differing = {picture.digest for picture in images.pictures}.symmetric_difference(manifest["digests"])
        nearest.append((len(differing), change(images, manifest)))
    if refusal and (not nearest or manifest.get("format") != 1):
        raise refusal
    run = f"'{folder}'" if folder else "this run"
    raise InputError(
        f"data: the images or their labels differ from those that {run} was trained on "
        f"({min(nearest)[1]}); restore them, or start a new run"
    )


def make_views(config: Setting, images: ImageSet, hardware: Hardware, at_least: int = 1) -> Views:
    if images.arrays:
        if at_least > 1:
            raise InputError("train.different_views: precomputed features have one view; give images")
        return Views(images, 1)
    views, decoder = Views.of(images, config.data.views), config.data.decoder
    views = replace(views, per_image=max(at_least, views.per_image))
    if images.drawn or decoder in ("auto", "pillow"):
        return views
    if not isinstance(images.pictures[0], Photograph):
        raise InputError("data.decoder: DALI decodes files, and these images are an array; use pillow")
    if not (find_spec("nvidia") and find_spec("nvidia.dali")):
        raise InputError(
            "data.decoder: DALI is not installed; install refpop with its dali extra, or use pillow"
        )
    on_gpu = hardware.device.type == "cuda" and decoder == "dali"
    return replace(views, decoder="dali", gpu=(hardware.device.index or 0) if on_gpu else None)


def make_trunk(
    vision: Vision, views: Views, seed: int, hardware: Hardware, track: Track, saved: Path | None = None
) -> Trunk:
    return Trunk(vision, replace(views, sight=vision.sight), seed, hardware, track, saved)
