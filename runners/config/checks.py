"""Try every part of a config on made-up inputs, so that a fault shows before any work and says what it is."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from refpop.agents.agent import Speaker
from refpop.agents.encoders.base import Encoding
from refpop.agents.encoders.features import Features
from refpop.agents.encoders.lessons import pack, unpack
from refpop.agents.encoders.perception import Perception
from refpop.agents.learners import Feedback
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Utterance, greedy
from refpop.agents.stacking import Stack, Trainee
from refpop.common.errors import InputError
from refpop.common.hardware import initialising
from refpop.envs.channel import Channel
from refpop.populations.language import Corpus, measure
from refpop.runners.config.arena import Arena
from refpop.runners.config.assembly import (
    make_agent,
    make_callbacks,
    make_channel,
    make_metrics,
    reads_concepts,
)
from refpop.runners.config.limits import Needs, Shape, check_room, estimate_needs
from refpop.runners.config.sections import Component, OwnPart

# Unlike any usual size, so that a mixed-up dimension shows.
ROWS, CANDIDATES, ITEMS = 7, 13, 40


def check_arena(arena: Arena, out: Path = Path()) -> Needs:
    """Raises `InputError` at the first fault. `out` is where the run would be written."""
    config, schedule = arena.config, arena.schedule
    for split in ("train", "val", "test"):
        arena.dealer(split)
    shapes = _encoder_shapes(arena)
    needs = estimate_needs(arena, shapes)
    check_room(needs, arena.hardware.device, out, "use fewer agents, or a smaller batch, state or message")
    with _blaming("pairing", config.pairing):
        if not schedule.among_present(schedule.partners, schedule.steps - 1):
            raise InputError(
                "pairing: no pair is left to train at the end; hold out fewer, or keep more agents"
            )
    for keys, shape in zip(config.agents, shapes, strict=True):
        concepts = shape.concepts * reads_concepts(keys)
        with initialising(0):
            table = torch.randn(CANDIDATES, min(shape.features, keys.components or shape.features) + concepts)
            with _blaming("agent", keys.sender, keys.receiver, keys.learner):
                agent = make_agent(config, keys.names[0], keys, table, concepts)
            if agent.speaker is not None:
                with _blaming("sender", keys.sender):
                    _check_sender(agent.speaker, table[:ROWS], agent.channel)
                with _blaming("learner", keys.learner):
                    _check_learner(agent.speaker, agent.channel)
            if agent.receiver is not None:
                with _blaming("receiver", keys.receiver):
                    _check_receiver(agent.receiver, agent.receiver_table, agent.channel)
    with _blaming("callbacks", *config.callbacks):
        make_callbacks(config)
    if config.metrics:
        with _blaming("metrics", *config.metrics):
            _check_metrics(arena)
    return needs


def _encoder_shapes(arena: Arena) -> list[Shape]:
    """One for each entry of `agents`."""
    if not arena.images.arrays and (classes := len(arena.images.training_classes)) < 2:
        raise InputError(
            f"data: encoders learn to tell classes apart, and there is {classes}; give 2 or more"
        )
    known: dict[object, Shape] = {}
    shapes = []
    for keys in arena.config.agents:
        perception = arena.perceptions[arena.config.places[keys.names[0]]]
        if (kind := (keys.encoder.model_dump_json(), arena.vision(keys))) not in known:
            with _blaming("encoder", keys.encoder):
                known[kind] = measure_encoder(perception)
        if perception.feed.concepts and not known[kind].concepts:
            raise InputError(
                f"agents: the sender of '{perception.name}' needs concepts, and its encoder has none; "
                "use protopnet or concept_whitening"
            )
        shapes.append(known[kind])
    return shapes


class _Wrong(Exception):
    """What a part should do, and does not."""


@contextmanager
def _blaming(where: str, *parts: Component) -> Iterator[None]:
    """Turn whatever a user's part raises into one line that says where."""
    own = " or ".join(f"'{part.type}'" for part in parts if isinstance(part, OwnPart))
    try:
        yield
    except _Wrong as fault:
        raise InputError(f"{where} {own or parts[0].type}: {fault}") from None
    except Exception as error:
        if isinstance(error, InputError) or not own:
            raise
        ours = str(Path(__file__).parents[2]), str(Path(torch.__file__).parent)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            frame
            for frame in frames
            if Path(frame.filename).stem in own or not frame.filename.startswith(ours)
        ]
        line = "".join(
            f" at {Path(f.filename).name}, line {f.lineno}" for f in theirs[-1:] if f.name != "__exit__"
        )
        raise InputError(f"{where} {own}: {type(error).__name__}{line}: {error}") from error


def _expect(value: Any, shape: tuple[int | None, ...], what: str) -> None:
    sizes = tuple(value.shape) if isinstance(value, Tensor) else ()
    if len(sizes) != len(shape) or any(
        want not in (None, got) for want, got in zip(shape, sizes, strict=True)
    ):
        wanted = ", ".join(str(size or "any") for size in shape)
        raise _Wrong(
            f"{what} should be a tensor of shape [{wanted}], not {list(sizes) or type(value).__name__}"
        )
    if not value.isfinite().all():
        raise _Wrong(f"{what} holds NaN or infinity")


@torch.no_grad()
@initialising(0)
def measure_encoder(perception: Features) -> Shape:
    if not isinstance(perception, Perception):
        return Shape(perception.neutral(np.arange(1)).shape[1], 0)
    trunk, classes = perception.trunk, len(perception.views.images.training_classes)
    backbone = trunk.rehearse()
    frozen, body = trunk.vision.divide(backbone)
    inputs = frozen.eval()(
        torch.randint(256, (2, backbone.image_size, backbone.image_size, 3), dtype=torch.uint8)
    )
    encoder = perception.build(body).eval()
    encoding = encoder(inputs if inputs.dtype == torch.uint8 else unpack(pack(inputs)))
    if not isinstance(encoding, Encoding):
        raise _Wrong("forward should return Encoding(features, concepts, logits)")
    _expect(encoding.features, (2, None), "features")
    _expect(encoding.logits, (2, classes), "logits")
    if encoding.concepts is not None:
        _expect(encoding.concepts, (2, None), "concepts")
    concepts = 0 if encoding.concepts is None else encoding.concepts.shape[1]
    own, shared = (
        sum(weight.numel() for weight in part.parameters()) for part in (encoder, backbone.whole())
    )
    return Shape(encoding.features.shape[1], concepts, own, inputs[0].numel(), shared)


def _check_sender(speaker: Speaker, features: Tensor, channel: Channel) -> None:
    chosen = []

    def choose(logits: Tensor) -> Tensor:
        _expect(logits, (ROWS, channel.vocab_size), "each position's logits for choose")
        chosen.append(greedy(logits) + logits - logits.detach())
        return chosen[-1]

    utterance = speaker.sender.train()(features, choose)
    if not isinstance(utterance, Utterance):
        raise _Wrong("forward should return Utterance(symbols, logits)")
    for name, values in utterance._asdict().items():
        _expect(values, (ROWS, channel.max_length, channel.vocab_size), name)
    if len(chosen) != channel.max_length or not torch.equal(torch.stack(chosen, -2), utterance.symbols):
        raise _Wrong("symbols should be what choose returned, called once for each position in order")
    if list(speaker.sender.parameters()) and not (
        utterance.symbols.requires_grad and utterance.logits.requires_grad
    ):
        raise _Wrong("no gradient reaches its weights; do not detach the symbols or the logits")
    _check_stacking(
        speaker.sender, lambda sender, rows: sender(rows, lambda x: x.softmax(-1)).logits, features
    )


def _check_learner(speaker: Speaker, channel: Channel) -> None:
    logits = torch.randn(ROWS, 1, channel.vocab_size, requires_grad=True)
    symbols = speaker.learner.sample(logits[:, 0], torch.Generator(), 0.5)
    _expect(symbols, (ROWS, channel.vocab_size), "what sample returns")
    if not channel.continuous and not torch.allclose(symbols, greedy(symbols), atol=1e-4):
        raise _Wrong(
            "sample should return one-hot symbols, or training would send more than the channel carries"
        )
    feedback = Feedback(torch.rand(ROWS), (torch.arange(ROWS) % 2).float(), torch.ones(ROWS, 1))
    loss = speaker.learner.loss(Utterance(symbols[:, None], logits), feedback, 0.5)
    _expect(loss, (ROWS,), "the loss, one for each game,")
    if not (symbols.requires_grad or loss.requires_grad):
        raise _Wrong("neither its samples nor its loss give the sender a gradient")


def _check_receiver(receiver: Receiver, features: Tensor, channel: Channel) -> None:
    message = channel.as_vectors(torch.randint(1, channel.vocab_size, (ROWS, channel.max_length)))
    queries, keys = receiver.eval().read(message), receiver.see(features)
    _expect(queries, (ROWS, None), "what read returns")
    _expect(keys, (CANDIDATES, queries.shape[1]), "what see returns")
    if not torch.allclose(receiver.see(features[:2]), keys[:2], atol=1e-4):
        raise _Wrong("see should look at each image on its own")
    if not receiver.train().read(message.requires_grad_()).requires_grad or (
        torch.autograd.grad(receiver.read(message).sum(), message, allow_unused=True)[0] is None
    ):
        raise _Wrong("no gradient reaches the message, so a Gumbel sender could not learn; avoid argmax")
    _check_stacking(receiver, lambda module, rows: module.read(rows), message.detach())
    _check_stacking(receiver, lambda module, rows: module.see(rows), features)


@torch.no_grad()
def _check_stacking(module: nn.Module, call: Any, inputs: Tensor) -> None:
    trainee = Trainee(module, [module])
    if isinstance(trainee.shape, str) and not type(module).__module__.startswith("refpop."):
        stacked = call(Stack([trainee] * 2).module.eval(), torch.stack([inputs, inputs.flip(0)]))
        if not torch.allclose(stacked[0], call(module.eval(), inputs), atol=1e-4):
            raise _Wrong("it says that it is stackable, but gives other values in a stack")


def _check_metrics(arena: Arena) -> None:
    channel, rng = make_channel(arena.config), np.random.default_rng(0)
    messages = channel.transmit(rng.integers(channel.vocab_size, size=(ITEMS, channel.max_length)))
    features, factors = rng.random((ITEMS, 8), np.float32), rng.integers(3, size=(ITEMS, 2))
    corpus = Corpus(messages, channel, factors[:, 0], features, features, features, factors)
    own = make_metrics(arena.config)
    if own.keys() & measure(corpus, {}, baselines=False) or len(own) < len(arena.config.metrics):
        raise _Wrong("each metric needs a function name of its own, unlike any built-in one")
    measure(corpus, own, baselines=False)
