"""Try every part of a config on made-up inputs of the run's shapes, so that a fault shows before any work."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from refpop.agents.agent import Agent
from refpop.agents.encoders.base import Encoding
from refpop.agents.encoders.features import Features
from refpop.agents.encoders.lessons import BATCH_SIZE, pack, unpack
from refpop.agents.encoders.trained import InheritedEncoder, TrainedEncoder
from refpop.agents.perception import Percept, Table
from refpop.common.errors import InputError
from refpop.common.hardware import initialising
from refpop.populations.contracts import (
    Broken,
    check_learner,
    check_play,
    check_receiver,
    check_sender,
    expect,
)
from refpop.populations.games.base import Game
from refpop.populations.language import Corpus, as_factors, measure
from refpop.populations.schedule import Schedule
from refpop.runners.config.assembly import (
    make_agent,
    make_agents,
    make_callbacks,
    make_channel,
    make_game,
    make_metrics,
    make_trainer,
)
from refpop.runners.config.encoders import Encoders
from refpop.runners.config.limits import Needs, Shape, check_room, estimate_needs
from refpop.runners.config.parts import OwnPart, Part

MADE_UP_ROWS, CORPUS_ITEMS = 509, 200
# Besides the run's own batch: evaluation comes in any size, and a mixed-up dimension should show.
ODD_GAMES, ODD_IMAGES = 7, 13


class MadeUp(Table):
    def __init__(self, features: int, concepts: int) -> None:
        super().__init__(
            torch.randn(MADE_UP_ROWS, features), torch.rand(MADE_UP_ROWS, concepts) if concepts else None
        )

    def forward(self, rows: Tensor) -> Percept:
        return super().forward(rows % MADE_UP_ROWS)


@initialising(0)
def check_run(encoders: Encoders, schedule: Schedule, out: Path = Path()) -> Needs:
    """Raises `InputError` at the first fault. `out` is where the run would be written."""
    config = encoders.config
    with _blaming("game", config.game):
        game = make_game(encoders)
        for split in ("train", "val", "test"):
            game.deal(split, ODD_GAMES, torch.Generator().manual_seed(0))
    firsts = [config.numbers[keys.names[0]] for keys in config.agents]
    shapes = _encoder_shapes(encoders, firsts)
    needs = estimate_needs(encoders, shapes)
    check_room(needs, encoders.hardware.device, out, "use fewer agents, or a smaller batch, state or message")
    with _blaming("pairing", config.pairing):
        if not schedule.among_present(schedule.partners, schedule.steps - 1):
            raise InputError(
                "pairing: no pair is left to train at the end; hold out fewer, or keep more agents"
            )
    agents = [
        _checked_agent(encoders, game, number, shape) for number, shape in zip(firsts, shapes, strict=True)
    ]
    _check_play(encoders, game, schedule, agents)
    with _blaming("callbacks", *config.callbacks):
        make_callbacks(config)
    if config.metrics:
        with _blaming("metrics", *config.metrics, inputs="messages and features"):
            _check_metrics(encoders, shapes[0])
    return needs


@contextmanager
def _blaming(where: str, *parts: Part | None, inputs: str = "") -> Iterator[None]:
    """Turn whatever a user's part raises into one line that says where."""
    own = " or ".join(f"'{part.type}'" for part in parts if isinstance(part, OwnPart))
    tried = f" (it was tried on made-up {inputs})" if inputs else ""
    try:
        yield
    except Broken as fault:
        raise InputError(f"{where} {own}: {fault}{tried}") from None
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
        raise InputError(f"{where} {own}: {type(error).__name__}{line}: {error}{tried}") from error


def _encoder_shapes(encoders: Encoders, firsts: Sequence[int]) -> list[Shape]:
    """One for each entry of `agents`."""
    if not encoders.images.arrays and (classes := len(encoders.images.training_classes)) < 2:
        raise InputError(
            f"data: encoders learn to tell classes apart, and there is {classes}; give 2 or more"
        )
    known: dict[object, Shape] = {}
    shapes = []
    for number, keys in zip(firsts, encoders.config.agents, strict=True):
        part = keys.player or keys.encoder
        if (kind := (part.model_dump_json(), encoders.vision(keys))) not in known:
            with _blaming("encoder", part, inputs="images"):
                known[kind] = measure_encoder(
                    encoders[number], BATCH_SIZE if isinstance(part, OwnPart) else 1
                )
        shapes.append(known[kind])
    return shapes


@torch.no_grad()
@initialising(0)
def measure_encoder(features: Features, batch: int = 1) -> Shape:
    if not isinstance(features, TrainedEncoder):
        return Shape(features.neutral(np.arange(1)).shape[1], 0)
    trunk, classes = features.trunk, len(features.views.images.training_classes)
    if isinstance(features, InheritedEncoder):
        classes = len(features.classes)
    backbone = trunk.rehearse()
    frozen, body = trunk.vision.divide(backbone)
    inputs = frozen.eval()(
        torch.randint(256, (min(2, batch), backbone.image_size, backbone.image_size, 3), dtype=torch.uint8)
    )
    inputs = inputs[torch.arange(batch) % len(inputs)]
    encoder = (features.rebuild if isinstance(features, InheritedEncoder) else features.build)(body).eval()
    encoding = encoder(inputs if inputs.dtype == torch.uint8 else unpack(pack(inputs)))
    if not isinstance(encoding, Encoding):
        raise Broken("forward should return Encoding(features, concepts, logits)")
    expect(encoding.features, (batch, None), "features")
    expect(encoding.logits, (batch, classes), "logits")
    if encoding.concepts is not None:
        expect(encoding.concepts, (batch, None), "concepts")
    concepts = 0 if encoding.concepts is None else encoding.concepts.shape[1]
    own, shared = (
        sum(weight.numel() for weight in part.parameters()) for part in (encoder, backbone.whole())
    )
    return Shape(encoding.features.shape[1], concepts, own, inputs[0].numel(), shared)


def _checked_agent(encoders: Encoders, game: Game, number: int, shape: Shape) -> Agent:
    config, keys = encoders.config, encoders.config.population[number][1]
    if keys.player:
        return make_agents(encoders, game, [number])[0]
    width, batch = min(shape.features, keys.components or shape.features), config.train.batch_size
    with _blaming("agent", keys.sender, keys.receiver, keys.learner):
        agent = make_agent(config, number, MadeUp(width, shape.concepts * encoders[number].options.concepts))
    channel = agent.channel
    for games, images in ((batch, min(batch, len(encoders.images.splits["train"]))), (ODD_GAMES, ODD_IMAGES)):
        inputs = (
            f"inputs: {games} games, {width} features, {channel.max_length} symbols of {channel.vocab_size}"
        )
        if agent.speaker and isinstance(keys.sender, OwnPart):
            with _blaming("sender", keys.sender, inputs=inputs):
                check_sender(agent.speaker.sender, agent.see(torch.arange(games)), agent.channel)
        if agent.speaker and isinstance(keys.learner, OwnPart):
            with _blaming("learner", keys.learner, inputs=inputs):
                check_learner(agent.speaker.learner, games, agent.channel)
        if agent.receiver and isinstance(keys.receiver, OwnPart):
            with _blaming("receiver", keys.receiver, inputs=inputs):
                check_receiver(agent.receiver, games, agent.see(torch.arange(images)).features, agent.channel)
    return agent


def _check_play(encoders: Encoders, game: Game, schedule: Schedule, agents: Sequence[Agent]) -> None:
    """A batch of training and a few test games, for each agent whose play runs the user's code."""
    config, alone = encoders.config, Schedule(1, schedule.batch_size, seed=schedule.seed)
    first = next(a for a in agents if a.speaker), next(a for a in agents if a.receiver)
    # A partner's own terms are left out, so that a fault is laid at the right door.
    plain = [replace(agent, sender_losses=(), receiver_losses=()) for agent in first]
    for keys, agent in zip(config.agents, agents, strict=True):
        for role in keys.roles:
            terms = keys.sender_losses if role == "sender" else keys.receiver_losses
            parts = [config.game, keys.player, *terms]
            if not any(isinstance(part, OwnPart) for part in parts):
                continue
            sender, receiver = (agent, plain[1]) if role == "sender" else (plain[0], agent)
            pair = [
                replace(sender, receiver=None, on_rewards=None),
                replace(receiver, speaker=None, on_rewards=None),
            ]
            with _blaming("playing with", *parts, inputs=f"features, in batches of {schedule.batch_size}"):
                check_play(make_trainer(config, pair, game, alone, encoders.hardware), ODD_GAMES)


def _check_metrics(encoders: Encoders, shape: Shape) -> None:
    images, channel, rng = encoders.images, make_channel(encoders.config), np.random.default_rng(0)
    rows = rng.permutation(images.splits["val"])[:CORPUS_ITEMS]
    messages = channel.transmit(rng.integers(channel.vocab_size, size=(len(rows), channel.max_length)))
    features, concepts = (
        rng.random((len(rows), width), np.float32) for width in (shape.features, shape.concepts or 8)
    )
    meanings, factors = features, np.empty((len(rows), 0), np.int64)
    if images.attributes is not None:
        meanings, factors = (
            images.attributes[rows],
            as_factors(images.attributes, images.attribute_names)[rows],
        )
    corpus = Corpus(messages, channel, images.labels[rows], features, concepts, meanings, factors)
    own = make_metrics(encoders.config)
    if own.keys() & measure(corpus, {}, baselines=False) or len(own) < len(encoders.config.metrics):
        raise Broken("each metric needs a function name of its own, unlike any built-in one")
    measure(corpus, own, baselines=False)
