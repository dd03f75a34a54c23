"""From a config's `data` and `vision` to images, views and trunks. Both games start here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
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
from refpop.datasets.imageset import SPLITS, ImageSet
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
    refusals: list[InputError] = []
    nearest: list[tuple[int, str]] = []
    for read in _readings(config, manifest, track):
        try:
            images = read()
            if found := _as_recorded(images, config, manifest):
                return found
        except InputError as error:
            refusals += [] if nearest else [error]
            continue
        differing = {picture.digest for picture in images.pictures}.symmetric_difference(manifest["digests"])
        nearest.append((len(differing), change(images, manifest)))
    if refusals and (not nearest or manifest.get("format") != 1):
        raise refusals[0]
    run = f"'{folder}'" if folder else "this run"
    raise InputError(
        f"data: the images or their labels differ from those that {run} was trained on "
        f"({min(nearest)[1]}); restore them, or start a new run"
    )


def _readings(config: Setting, manifest: Mapping[str, Any], track: Track) -> Iterator[Callable[[], ImageSet]]:
    """Today's, and then the ways in which an earlier version may have read the data."""
    yield partial(make_images, config, track)
    if (data := config.data).path:
        selection = Selection(data.max_classes, data.split, config.seed)
        yield from format_1.readings(Path(data.path), selection, manifest, track)


def _as_recorded(images: ImageSet, config: Setting, manifest: Mapping[str, Any]) -> ImageSet | None:
    if len(images) != manifest["images"]:
        return None
    if isinstance(config, ListenersConfig):
        forms = (with_attributes(images, config.data.path, format_1=old) for old in (False, True))
        return next((each for each in forms if matches(each, manifest)), None)
    if "started_from" in manifest:
        splits = {split: np.array(manifest[split], np.int64) for split in SPLITS}
        probe = np.array(manifest["probe"], np.int64)
        images = replace(images, splits=splits, probe=probe, account=manifest["account"])
    if not matches(images, manifest):
        return None
    if not images.labelled:
        return with_clusters(images, np.array(manifest["clusters"]))
    # An array's classes may have been spelt otherwise, such as 1.0 for 1.
    names = [images.class_names[label] for label in images.training_classes]
    respelt = images.arrays and manifest.get("format") == 1 and names != manifest["training_classes"]
    return None if respelt else images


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
