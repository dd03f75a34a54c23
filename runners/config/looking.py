"""From a config's `data` and `vision` to images, views and trunks. Both games start here."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.common.errors import InputError
from refpop.common.hardware import Hardware
from refpop.common.progress import Track, silent
from refpop.datasets.imageset import ImageSet
from refpop.datasets.loading import load_images
from refpop.datasets.views import Views
from refpop.runners.config.schema import Setting


def make_images(config: Setting, track: Track = silent) -> ImageSet:
    data = config.data
    return load_images(
        data.path, max_classes=data.max_classes, split=data.split, seed=config.seed, track=track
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
