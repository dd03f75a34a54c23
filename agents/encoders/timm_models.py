"""timm's models as backbones. Importing timm takes seconds, so this module is loaded only when needed."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed, get_notrace_functions, get_notrace_modules, resample_abs_pos_embed
from torch import Tensor, fx, nn

from refpop.agents.encoders.backbones import SMALL, Backbone, Normalise
from refpop.agents.encoders.weight_files import with_weights_from
from refpop.common.errors import InputError, suggest
from refpop.common.hardware import initialising


class AsFeatureMap(nn.Module):
    """Brings a channels-last output to [B, C, h, w]."""

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def forward(self, output: Tensor) -> Tensor:
        return output.permute(0, 3, 1, 2) if self.channels_last else output


class AsPatchGrid(nn.Module):
    """Brings a transformer's tokens to [B, C, side, side], without the class and register tokens.

    Weights that lack the `on_grid` mark, as in run folders of format 1, were trained on one column of all
    the tokens, and are given that.
    """

    on_grid: Tensor | None

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side
        self.register_buffer("on_grid", torch.tensor(True))

    def forward(self, output: Tensor) -> Tensor:
        tokens = output.reshape(len(output), -1, output.shape[-1])
        if self.on_grid is None:
            return tokens[:, :, None].permute(0, 3, 1, 2)
        return tokens[:, -(self.side**2) :].reshape(len(tokens), self.side, self.side, -1).permute(0, 3, 1, 2)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if f"{prefix}on_grid" not in state_dict:
            self.on_grid = None
        super()._load_from_state_dict(state_dict, prefix, *rest)


def tagged_name(name: str, pretrained: bool) -> str:
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        known = [SMALL, "resnet18", "resnet50", "vgg16", "densenet161"]
        hint = suggest(name, timm.list_models())
        hint = hint if hint.startswith("did") else f"{suggest(name, known)}, or any timm model"
        raise InputError(f"vision.backbone: '{name}' is not a timm model; {hint}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if name != architecture and name not in tagged:
        raise InputError(f"vision.backbone: timm has no '{name}'; {suggest(name, tagged)}")
    if pretrained and not tagged:
        raise InputError(f"vision.weights: timm has no pretrained '{name}'; give a weights file, or 'none'")
    settings = timm.get_pretrained_cfg(name)
    return f"{architecture}.{settings.tag}" if settings and settings.tag else name


def from_timm(name: str, image_size: int | None, weights: bool | Path) -> Backbone:
    create = partial(timm.create_model, name, **_size_options(name, image_size))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="timm.layers.interpolate")  # about timm's own use of torch
        if isinstance(weights, Path):
            model = with_weights_from(weights, name, create, image_size).eval()
        else:
            model = (_download(name, create) if weights else create()).eval()
    settings = timm.data.resolve_model_data_config(model)
    size = image_size or settings["input_size"][-1]
    if (output := _output(model, size)) is None:
        raise _wrong_size(name, size)
    if not isinstance(output, Tensor):
        raise InputError(f"vision.backbone: '{name}' gives several feature maps, not one; choose another")
    as_map = _as_map(model, output)
    model.forward = model.forward_features
    trunk, block = _cut(nn.Sequential(OrderedDict(model=model)))
    return Backbone(
        nn.Sequential(Normalise(settings["mean"], settings["std"]), trunk),
        nn.Sequential(block, as_map),
        as_map(output).shape[1],  # measured, because `num_features` is not always the output's width
        size,
        _covered(model, size),
    )


@torch.no_grad()
def _output(model: Any, size: int) -> Any:
    """For a blank image, or None if the model does not take that size."""
    try:
        return model.eval().forward_features(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError, ValueError):
        return None


def _size_options(name: str, size: int | None) -> dict[str, Any]:
    """Most transformers are built for one size. Told another, timm resamples their position embeddings."""
    settings = timm.get_pretrained_cfg(name)
    if not (size and settings and settings.fixed_input_size) or size == settings.input_size[-1]:
        return {}
    choices: list[dict[str, Any]] = [{}, {"img_size": size}]
    with initialising(0):
        for options in choices:
            with suppress(AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError):
                if _output(timm.create_model(name, **options), size) is not None:
                    return options
    raise _wrong_size(name, size)


def _wrong_size(name: str, size: int) -> InputError:
    return InputError(
        f"vision.image_size: '{name}' does not take {size} pixels; "
        "leave it out, or try a multiple of its patch or window size"
    )


def _as_map(model: nn.Module, output: Tensor) -> nn.Module:
    if output.ndim == 4:
        return AsFeatureMap(getattr(model, "output_fmt", None) == "NHWC")
    # Where a model does not count its other tokens, the patches are the largest square that fits.
    patches = output[0].numel() // output.shape[-1] - getattr(model, "num_prefix_tokens", 0)
    return AsPatchGrid(math.isqrt(max(1, patches)))


def _covered(model: nn.Module, size: int) -> float:
    """Patches that do not divide the image leave out a strip on the right and at the bottom."""
    embedding = getattr(model, "patch_embed", None)
    if not isinstance(embedding, PatchEmbed) or embedding.dynamic_img_pad:
        return 1.0
    return 1 - size % int(embedding.patch_size[-1]) / size


def _download(name: str, create: Callable[..., Any]) -> Any:
    try:
        return create(pretrained=True)
    except Exception as error:  # each HTTP client fails in its own way
        raise InputError(
            f"vision.weights: could not download '{name}' ({type(error).__name__}); copy model.safetensors "
            f"from huggingface.co/timm/{name} and pass --set vision.weights=PATH"
        ) from error


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        whole = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, *get_notrace_modules())
        return isinstance(module, whole) or super().is_leaf_module(module, name)


def _cut(network: nn.Module) -> tuple[nn.Module, nn.Module]:
    """Split at the last point before the final weighted layer through which a single tensor flows.

    That leaves the last residual block of a ResNet, the last dense block of a DenseNet, the last
    convolution of a VGG and the last MLP of a transformer, with no rule for any of them.
    """
    try:
        graph = _Tracer(autowrap_functions=(*get_notrace_functions(), resample_abs_pos_embed)).trace(network)
    except (fx.proxy.TraceError, RuntimeError, TypeError):
        return nn.Identity(), network  # a model that cannot be traced is all last block
    nodes = list(graph.nodes)
    last_weighted = max(
        index
        for index, node in enumerate(nodes)
        if node.op == "call_module"
        and any(weight.ndim > 1 for weight in network.get_submodule(str(node.target)).parameters())
    )
    position = {node: index for index, node in enumerate(nodes)}
    cut = needed_until = 0
    for index, node in enumerate(nodes[:last_weighted]):
        if needed_until <= index:
            cut = index
        needed_until = max(needed_until, *(position[user] for user in node.users), 0)
    return _section(network, nodes[: cut + 1]), _section(network, nodes[cut:-1])


def _section(network: nn.Module, nodes: list[fx.Node]) -> nn.Module:
    """The module that takes the first node's value to the last one's."""
    graph = fx.Graph()
    copies = {nodes[0]: graph.placeholder("x")}
    for node in nodes[1:]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[nodes[-1]])
    return fx.GraphModule(network, graph)
