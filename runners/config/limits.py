"""Estimate a run's memory and disk before it starts, and refuse one that the machine cannot hold."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from refpop.agents.encoders.lessons import BATCH_SIZE, pack, unpack
from refpop.agents.encoders.trained import TrainedEncoder
from refpop.agents.encoders.trunks import Trunk
from refpop.agents.perception import Table
from refpop.common.cache import cache_root, cache_sizes
from refpop.common.cores import memory_limit
from refpop.common.errors import InputError
from refpop.envs.attribute.rules import Flags
from refpop.populations.rounds import PAIRS_PER_GROUP, PAIRS_PER_GROUP_ELSEWHERE
from refpop.runners.config.assembly import make_agent
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.listeners_schema import ListenersConfig
from refpop.runners.config.parts import OwnPart

FLOAT, HALF = 4, 2
BASE_MEMORY = 900e6  # Python, torch and the pictures
# A weight, its gradient and Adam's two moments; and the copies of three of them made to save a checkpoint.
COPIES_IN_MEMORY, COPIES_ON_DISK = 10, 7
# Floats that the backward pass keeps, for each symbol of the vocabulary and for each unit of a state.
PER_SYMBOL, PER_UNIT = 13, 12
# An encoder's peak in training, as a multiple of the activations that its backward pass keeps.
PER_ACTIVATION = 1.3
# Bytes to draw whether one listener understands one attribute, and for the attribute game's pictures.
PER_UNDERSTANDING, LISTENERS_FOLDER = 18, 12e6


@dataclass(frozen=True)
class Shape:
    """Of one encoder, in numbers of values."""

    features: int
    concepts: int
    weights: int = 0
    inputs: int = 0
    backbone: int = 0


@dataclass(frozen=True)
class Needs:
    memory: float
    cache: float
    folder: float

    def __str__(self) -> str:
        memory, cache, folder = map(_size, (self.memory, self.cache, self.folder))
        return f"about {memory} of memory, {cache} of cache and a run folder of {folder}"


def estimate_needs(encoders: Encoders, shapes: Sequence[Shape]) -> Needs:
    """`shapes` has one for each entry of `agents`."""
    config, views = encoders.config, len(encoders.views)
    game, batch = config.game, config.train.batch_size
    memory = cache = folder = widest = 0.0
    trunks = {}
    for keys, shape in zip(config.agents, shapes, strict=True):
        perception = encoders[config.numbers[keys.names[0]]]
        concepts = shape.concepts * perception.options.concepts
        width, weights = min(shape.features, keys.components or shape.features) + concepts, 0
        if not any(
            isinstance(part, OwnPart) for part in (keys.sender, keys.receiver, keys.learner, keys.player)
        ):
            with torch.device("meta"):
                agent = make_agent(
                    config,
                    config.numbers[keys.names[0]],
                    Table(torch.empty(1, width - concepts), torch.empty(1, concepts)),
                )
            weights = sum(weight.numel() for role in agent.modules().values() for weight in role.parameters())
        memory += keys.count * FLOAT * (views * width + COPIES_IN_MEMORY * weights)
        cache += keys.count * FLOAT * (views * (shape.features + shape.concepts + width) + shape.weights)
        folder += keys.count * FLOAT * (shape.weights + COPIES_ON_DISK * weights)
        widest = max(widest, sum(getattr(part, "hidden", 0) for part in (keys.sender, keys.receiver)))
        if isinstance(perception, TrainedEncoder):
            trunks[perception.trunk] = shape
    memory += sum(array.nbytes for array in encoders.images.arrays.values()) + _backbones_in_memory(trunks)
    cache += _trunks_in_cache(trunks)
    folder += FLOAT * sum(shape.backbone for shape in trunks.values())
    chunk = PAIRS_PER_GROUP.get(encoders.hardware.device.type, PAIRS_PER_GROUP_ELSEWHERE)
    pairs = min(chunk, len(config.players("sender")), len(config.players("receiver")))
    shown = (
        max(batch, config.test_distractors + 1)
        if getattr(game, "sampling", "uniform") == "uniform"
        else batch * (config.test_distractors + 1)
    )
    pool = min(len(encoders.images.splits["train"]), shown)
    step = (
        game.max_length * (PER_SYMBOL * game.vocab_size + PER_UNIT * widest)
        + 3 * pool
        + 8 * config.test_distractors
    )
    exams = (
        (config.evaluation.test_games + config.evaluation.validation_games)
        * (config.test_distractors + 1)
        * 8
        * 4
    )
    # Encoders are trained one at a time, and before any game.
    work = max([FLOAT * pairs * batch * step + exams, *map(_training, trunks)])
    return Needs(BASE_MEMORY + memory + work, cache, folder)


def estimate_listeners(config: ListenersConfig, hard: Flags, shapes: Mapping[Trunk, Shape]) -> Needs:
    """`shapes` has one for each perception module."""
    scoring = config.evaluation
    scores = FLOAT * sum(len(trunk.views) * shape.features for trunk, shape in shapes.items())
    kept = scoring.cluster_episodes * config.speaker.hidden + scoring.episodes * len(scoring.practice_games)
    memory = (
        BASE_MEMORY
        + _backbones_in_memory(shapes)
        + max(map(_training, shapes))
        + 4 * (scores + FLOAT * kept)
        + PER_UNDERSTANDING * hard.size * config.listeners.per_cluster
    )
    cache = _trunks_in_cache(shapes) + scores + FLOAT * sum(shape.weights for shape in shapes.values())
    return Needs(memory, cache, 2 * scores + LISTENERS_FOLDER)


def _backbones_in_memory(shapes: Mapping[Trunk, Shape]) -> int:
    """Each backbone, and the copy of it that is run frozen."""
    return 2 * FLOAT * sum(shape.backbone for shape in shapes.values())


@torch.enable_grad()
def _training(trunk: Trunk) -> float:
    """Bytes to train on this trunk, from what autograd keeps of one image."""
    backbone, vision = trunk.rehearse(), trunk.vision
    # A backbone without weights is first trained whole.
    frozen, body = (replace(vision, train="whole") if vision.weights == "none" else vision).divide(backbone)
    with torch.no_grad():
        inputs = frozen.eval()(torch.zeros(1, backbone.image_size, backbone.image_size, 3, dtype=torch.uint8))
    kept = {}

    def keep(values: torch.Tensor) -> torch.Tensor:
        # The storage is held, so that its address is not used again.
        kept[values.untyped_storage().data_ptr()] = values.untyped_storage()
        return values.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda values: values):
        body.network.eval()(inputs if inputs.dtype == torch.uint8 else unpack(pack(inputs)))
    weights = {weight.untyped_storage().data_ptr(): weight.nbytes for weight in body.network.parameters()}
    activations = sum(storage.nbytes() for address, storage in kept.items() if address not in weights)
    share = HALF / FLOAT if trunk.hardware.bf16 else 1
    return PER_ACTIVATION * BATCH_SIZE * share * activations + 4 * sum(weights.values())


def _trunks_in_cache(shapes: Mapping[Trunk, Shape]) -> int:
    return sum(
        len(trunk.views) * shape.inputs * (1 if trunk.vision.train == "whole" else HALF)
        + FLOAT * shape.backbone
        for trunk, shape in shapes.items()
    )


def check_room(needs: Needs, device: torch.device, out: Path, remedy: str) -> None:
    """`remedy` says how to need less memory."""
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else memory_limit()
    if needs.memory > memory:
        raise InputError(f"this run needs {needs}, and the machine has {_size(memory)} of memory; {remedy}")
    # What the cache holds may be just what this run needs.
    if needs.cache > (free := _free(cache_root())) and needs.cache > free + sum(cache_sizes().values()):
        raise InputError(
            f"this run needs {needs}, and '{cache_root()}' has {_size(free)} free; "
            "make room, point REFPOP_CACHE at a larger disk, or lower data.views"
        )
    if not out.exists() and needs.folder > (free := _free(out)):
        raise InputError(
            f"this run needs {needs}, and '{out}' has {_size(free)} free; make room, or use --out"
        )


def _free(path: Path) -> int:
    return shutil.disk_usage(
        next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    ).free


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
