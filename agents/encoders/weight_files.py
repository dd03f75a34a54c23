"""Users' own weights for a timm model, as training scripts save them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import clean_state_dict, load_state_dict
from torch import Tensor

from refpop.common.errors import InputError

Weights = dict[str, Tensor]


def with_weights_from(path: Path, name: str, create: Callable[..., Any], image_size: int | None) -> Any:
    """The model that `create` builds. The file must hold all of it but the head, which is never used."""
    if path.suffix == ".npz":  # JAX's checkpoints, which timm converts
        with suppress(Exception):
            return create(pretrained=True, pretrained_cfg_overlay={"file": str(path)})
    weights = _read(path, name)
    with suppress(Exception):  # timm also converts many other libraries' names
        return _load(create, weights)
    blank = create().eval()
    own, head = blank.state_dict(), _head(blank, image_size)
    needed = {key: value for key, value in own.items() if _owner(key) not in head}
    weights = {
        key: value
        for key, value in _unwrapped(weights, needed, path).items()
        # A module that the model has no place for is a head by another name.
        if _owner(key) not in head and ("." not in key or hasattr(blank, _owner(key)))
    }
    try:
        return _load(create, weights | {key: own[key] for key in own.keys() - needed}, label_offset=0)
    except Exception as error:  # each model's converter fails in its own way
        raise InputError(
            f"vision.weights: '{path}' does not hold weights for '{name}'{_difference(weights, needed)}; "
            "set vision.backbone to the model that it was saved from"
        ) from error


def _read(path: Path, name: str) -> Weights:
    try:
        saved = load_state_dict(str(path), weights_only=True)
        saved = clean_state_dict(saved.get("model_state_dict", saved))
    except Exception as error:  # each format fails in its own way
        raise InputError(
            f"vision.weights: '{path}' does not hold weights for '{name}': it is damaged, of another format, "
            "or has Python objects, which could run code; save model.state_dict() as .safetensors or .pt"
        ) from error
    weights: Weights = saved
    return weights


def _load(create: Callable[..., Any], weights: Weights, **settings: int) -> Any:
    """Strictly, and through timm, which fits position embeddings to the model's size."""
    overlay = {"state_dict": weights, "custom_load": False, **settings}
    model = create(pretrained=True, pretrained_cfg_overlay=overlay)
    del model.pretrained_cfg["state_dict"]
    return model


def _owner(key: str) -> str:
    return key.partition(".")[0]


@torch.enable_grad()
def _head(model: Any, image_size: int | None) -> set[str]:
    """The model's parts whose weights have no bearing on its feature map."""
    size = image_size or timm.data.resolve_model_data_config(model)["input_size"][-1]
    with suppress(AssertionError, AttributeError, RuntimeError, ValueError):  # refused later, with the cause
        model.forward_features(torch.zeros(1, 3, size, size)).sum().backward()
    parts = {_owner(key) for key, _ in model.named_parameters()}
    used = {_owner(key) for key, weight in model.named_parameters() if weight.grad is not None}
    return parts - used if used else set()


def _unwrapped(weights: Weights, needed: Collection[str], path: Path) -> Weights:
    """Without a prefix such as `model.` or `backbone.`, which the module around the model added."""
    longest = max(needed, key=len)
    prefixes = sorted(key.removesuffix(longest) for key in weights if f".{key}".endswith(f".{longest}"))
    prefixes = [p for p in prefixes if 2 * sum(p + key in weights for key in needed) > len(needed)]
    if len(prefixes) > 1:
        raise InputError(
            f"vision.weights: '{path}' holds several models, under '{prefixes[0]}' and '{prefixes[1]}'; "
            "save the one that you want on its own"
        )
    prefix = "".join(prefixes)
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def _difference(weights: Weights, needed: Weights) -> str:
    for key, value in needed.items():
        if key not in weights and not key.endswith("num_batches_tracked"):
            return f": it lacks '{key}'"
        if (shape := getattr(weights.get(key), "shape", value.shape)) != value.shape:
            return f": its '{key}' has shape {list(shape)}, not {list(value.shape)}"
    return next((f": it also has '{key}'" for key in weights if key not in needed), "")
