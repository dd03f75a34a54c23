"""A frozen, pretrained timm network's pooled features of every image."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from rich.console import Console
from rich.progress import track

from refpop.common.cache import cached, hash_file
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import Hardware, initialising
from refpop.common.versions import code_key
from refpop.datasets.decoding import Photograph, decode
from refpop.datasets.imageset import ImageSet, Picture
from refpop.datasets.rows import write_rows

BATCH = 32


def pretrained_features(name: str, images: ImageSet) -> NDArray[np.float32]:
    """[N, D], from timm's own preprocessing. The network runs once, and the table is cached."""
    weights = _weights_of(name)
    if images.arrays:
        raise InputError(f"observations: this data holds features, not images for '{name}'; leave it out")
    digests = [picture.digest for picture in images.pictures]
    # The same images in another order, as with other labels, share one entry.
    distinct, first, rows = np.unique(digests, return_index=True, return_inverse=True)
    pictures = [images.pictures[image] for image in first]
    key = "timm", code_key("envs/pretrained.py"), timm.__version__, weights, distinct.tolist()
    entry = cached(
        "pooled", key, lambda folder: write_rows(folder / "table.npy", _encode(name, pictures), len(pictures))
    )
    table: NDArray[np.float32] = np.load(entry / "table.npy")[rows]
    return table


def _weights_of(name: str) -> str:
    """What tells these weights and their preprocessing from any others."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        hint = suggest(name, ["pixels", "attributes", *timm.list_models()])
        hint = hint if hint.startswith("did") else "use 'pixels', 'attributes' or a timm name like 'resnet18'"
        raise InputError(f"observations: '{name}' is unknown; {hint}")
    tagged = [known for known in timm.list_pretrained() if known.partition(".")[0] == architecture]
    if not tagged:
        raise InputError(f"observations: timm has no pretrained weights for '{name}'; choose another model")
    if name not in (architecture, *tagged):
        raise InputError(f"observations: timm has no '{name}'; {suggest(name, tagged)}")
    settings = timm.get_pretrained_cfg(name)
    assert settings is not None
    return f"{architecture} {settings} {settings.file and hash_file(Path(settings.file))}"


def _encode(name: str, pictures: list[Picture]) -> Iterator[NDArray[np.float32]]:
    device = Hardware.choose().device
    try:
        # Building the network draws random numbers, which a warm cache would not.
        with initialising(0):
            model = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # each HTTP client fails in its own way
        raise InputError(
            f"observations: could not download '{name}' ({type(error).__name__}); check the connection"
        ) from error
    model.eval().requires_grad_(False).to(device)
    settings = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**settings)
    size = int(settings["input_size"][-1] / settings["crop_pct"])
    console = Console(stderr=True)
    starts = range(0, len(pictures), BATCH)
    for start in track(starts, name, console=console, transient=True, disable=not console.is_interactive):
        pixels = torch.stack(
            [transform(_whole(picture, size)) for picture in pictures[start : start + BATCH]]
        )
        yield model(pixels.to(device)).float().cpu().numpy()


def _whole(picture: Picture, size: int) -> Image.Image:
    """A photograph keeps its shape, for timm to crop. Other pictures come at the size it crops from."""
    if isinstance(picture, Photograph):
        return decode(picture.path, picture.box, format_1=picture.format_1)
    return picture.open(size)
