"""What a saved agent can be shown from Python: files, PIL images, pixels or rows of features."""

from collections.abc import Iterable
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from refpop.common.errors import InputError
from refpop.datasets.arrays.items import RawImage
from refpop.datasets.decoding import Photograph
from refpop.datasets.imageset import Picture
from refpop.envs.actions import checked
from refpop.envs.channel import Channel

Item = str | PathLike[str] | Image.Image | NDArray[Any]
CHANNELS = (1, 3, 4)


def items_in(given: Any, features: bool) -> tuple[list[Item], bool]:
    """Each item, and whether one was given on its own. With `features`, every array holds rows of them."""
    if isinstance(given, str | PathLike | Image.Image):
        return [given], True
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu()
        given = (given.float() if given.is_floating_point() else given).numpy()
    if not isinstance(given, Iterable):
        raise InputError(f"give image files, PIL images, uint8 arrays or rows of features, not {given!r:.40}")
    many = np.asarray(given) if hasattr(given, "__array__") else list(given)
    if isinstance(many, np.ndarray) and many.dtype.kind in "biuf":
        pixels = many.dtype == np.uint8 and not features
        one_image = many.ndim == 2 or (many.ndim == 3 and many.shape[2] in CHANNELS)
        if many.ndim < 2 or (pixels and one_image):
            return [many], True
        if not pixels and many.ndim > 2:
            raise InputError(
                f"an array of {many.dtype} with shape {list(many.shape)} is not rows of features; "
                "give pixels as uint8, from 0 to 255"
            )
    elif len(many) and all(isinstance(each, Number) for each in many):
        return [np.array(many, np.float32)], True
    found = [items_in(each, features) for each in many]
    if not all(alone for _, alone in found):
        raise InputError("give one item or a flat list; an image's shape is [height, width, channels]")
    return [items[0] for items, _ in found], False


def is_row(item: Item) -> bool:
    return isinstance(item, np.ndarray) and item.ndim < 2


def as_rows(items: Iterable[Any], width: int) -> torch.Tensor:
    for item in (rows := list(items)):
        if item.shape != (width,):
            raise InputError(f"this agent learned from rows of {width} features, and one has {item.size}")
    table = torch.from_numpy(np.array(rows, np.float32))
    if not table.isfinite().all():
        raise InputError("a row of features holds NaN or infinity; give finite numbers")
    return table


def as_picture(item: Item, scratch: Path) -> Picture:
    """A PIL image goes through the file `scratch`, so that it is decoded just as a file of it would be."""
    if isinstance(item, np.ndarray):
        if not item.size:
            raise InputError(f"an image of shape {list(item.shape)} has no pixels")
        return RawImage("array", "", np.atleast_3d(item))
    if isinstance(item, Image.Image):
        ImageOps.exif_transpose(item).save(scratch, "PNG" if item.mode in ("P", "RGB", "L") else "TIFF")
        return Photograph.at(scratch)
    return Photograph.at(Path(item).expanduser())


def messages_in(given: Any, channel: Channel) -> tuple[torch.Tensor, bool]:
    """Messages as a receiver hears them, and whether one was given on its own."""
    if not isinstance(given, Iterable):
        raise InputError(f"a message is a list of symbols, not {given!r:.40}")
    messages, length = [*(given.tolist() if hasattr(given, "tolist") else given)], channel.max_length
    alone = not messages or np.ndim(messages[0]) == int(channel.continuous)
    messages = [messages] if alone else messages
    if channel.continuous:
        if any(np.shape(each) != (length, channel.vocab_size) for each in messages):
            raise InputError(f"a message is {length} vectors of {channel.vocab_size} numbers")
        return torch.from_numpy(np.array(messages, np.float32)), alone
    padded = ([*each, *[0] * (length - len(each)) * channel.variable_length] for each in messages)
    heard = np.stack([checked(each, (length,), channel.vocab_size, "a message") for each in padded])
    return channel.transmit(torch.from_numpy(heard)), alone
