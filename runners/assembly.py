"""From a config to objects. This is the one place where a component's name becomes a class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from refpop.agents.agent import Agent, Speaker
from refpop.agents.encoders.concept_whitening import ConceptWhitening
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.encoders.perception import Perception
from refpop.agents.encoders.protopnet import ProtoPNet
from refpop.agents.encoders.trunks import Trunk, Vision
from refpop.agents.hardware import Hardware, initialising
from refpop.agents.layers import GRUCell
from refpop.agents.learners import Gumbel, Reinforce
from refpop.agents.listener_model import ListenerModel
from refpop.agents.lstm import LSTMCell
from refpop.agents.receivers import RecurrentReceiver
from refpop.agents.senders import RecurrentSender
from refpop.datasets.errors import InputError
from refpop.datasets.imageset import ImageSet
from refpop.datasets.loading import load_images
from refpop.datasets.progress import Track, silent
from refpop.datasets.seeds import derive_seed
from refpop.datasets.views import Views
from refpop.envs.channel import Channel
from refpop.envs.rules import Dealer
from refpop.populations.evaluation import Exam
from refpop.populations.pairing import round_robin
from refpop.populations.play import Referee
from refpop.populations.training import Schedule, Trainer
from refpop.runners.schema import AgentKeys, Config, Setting

Registry = dict[str, Callable[..., Any]]
ENCODERS: Registry = {"convnet": ConvNet, "protopnet": ProtoPNet, "concept_whitening": ConceptWhitening}
CELLS = {"lstm": LSTMCell, "gru": GRUCell}
SENDERS: Registry = {name: partial(RecurrentSender, cell=cell) for name, cell in CELLS.items()}
RECEIVERS: Registry = {name: partial(RecurrentReceiver, cell=cell) for name, cell in CELLS.items()}
LEARNERS: Registry = {"gumbel": Gumbel, "reinforce": Reinforce}
PAIRINGS: Registry = {"round_robin": round_robin}


def make_channel(config: Config) -> Channel:
    return Channel(config.game.vocab_size, config.game.max_length, config.game.variable_length)


def make_images(config: Setting, track: Track = silent) -> ImageSet:
    data = config.data
    return load_images(
        data.path, max_classes=data.max_classes, split=data.split, seed=config.seed, track=track
    )


def make_views(config: Setting, images: ImageSet, hardware: Hardware) -> Views:
    views, decoder = Views.of(images, config.data.views), config.data.decoder
    on_gpu = hardware.device.type == "cuda" and decoder != "dali_cpu"
    if images.drawn or decoder == "pillow" or (decoder == "auto" and not on_gpu):
        return views
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        return replace(views, decoder="dali", gpu=(hardware.device.index or 0) if on_gpu else None)
    if decoder != "auto":
        raise InputError(
            "data.decoder: DALI is not installed; install refpop with its dali extra, or use pillow"
        )
    return views


def make_trunk(vision: Vision, views: Views, seed: int, hardware: Hardware, track: Track) -> Trunk:
    return Trunk(vision, replace(views, sight=vision.sight), seed, hardware, track)


def make_agent(config: Config, name: str, keys: AgentKeys, table: Tensor) -> Agent:
    """An untrained agent that sees `table`, on that table's device."""
    channel, width, places = make_channel(config), table.shape[1], config.places
    speaker = receiver = None
    if "sender" in keys.roles:
        with initialising(derive_seed(config.seed, "sender", name)):
            sender = SENDERS[keys.sender.type](width, channel, **keys.sender.options)
            learner = LEARNERS[keys.learner.type](**keys.learner.options)
            told_among = len(places) if keys.listener_model == "told" else 0
            model = ListenerModel(width, channel, told_among) if keys.listener_model else None
            speaker = Speaker(sender, learner, model).to(table.device)
    if "receiver" in keys.roles:
        with initialising(derive_seed(config.seed, "receiver", name)):
            receiver = RECEIVERS[keys.receiver.type](width, channel, **keys.receiver.options).to(table.device)
    return Agent(
        name, places[name], keys.encoder.type, table, channel, speaker, receiver, config.train.learning_rate
    )


@dataclass
class Arena:
    """The images and the games of one config."""

    config: Config
    views: Views
    hardware: Hardware

    def dealer(self, split: str, device: torch.device | str = "cpu") -> Dealer:
        images, game = self.views.images, self.config.game
        return Dealer(
            images.splits[split], images.labels, game.distractors, game.sampling, split=split, device=device
        )

    def exam(self, split: str) -> Exam:
        evaluation = self.config.evaluation
        games = evaluation.test_games if split == "test" else evaluation.validation_games
        return Exam(
            self.dealer(split),
            games,
            evaluation.practice_games,
            derive_seed(self.config.seed, split),
            self.hardware.device,
        )

    def trainer(self, agents: list[Agent]) -> Trainer:
        config, train = self.config, self.config.train
        # Ranking among the batch would undo the point of choosing distractors by class.
        whole_pool = train.rank_among == "batch" and config.game.sampling == "uniform"
        places = config.places
        held_out = frozenset(
            (places[sender], places[receiver]) for sender, receiver in config.pairing.held_out
        )
        return Trainer(
            agents,
            self.dealer("train", self.hardware.device),
            torch.from_numpy(self.views.rows_of_image),
            Referee(
                make_channel(config),
                config.game.length_cost,
                whole_pool,
                train.feature_noise,
                config.evaluation.practice_games,
            ),
            Schedule(
                train.steps, train.batch_size, PAIRINGS[config.pairing.type], train.weight_decay, held_out
            ),
            self.hardware,
            config.seed,
        )

    def perceptions(self, track: Track) -> list[Perception]:
        """One for each agent, untrained. Whatever would stop one from training is raised here."""
        config, classes = self.config, len(self.views.images.training_classes)
        if classes < 2:
            raise InputError(
                f"data: encoders learn to tell classes apart, and there is {classes}; give 2 or more"
            )
        trunks: dict[Vision, Trunk] = {}
        perceptions = []
        for keys in config.agents:
            vision = Vision(**config.vision_with(keys.vision))
            trunk = trunks.setdefault(
                vision, make_trunk(vision, self.views, config.seed, self.hardware, track)
            )
            kind, options = ENCODERS[keys.encoder.type], keys.encoder.options
            with initialising(0):
                kind(vision.divide(trunk.rehearse())[1], classes, **options)
            perceptions += [
                Perception(
                    name, kind, options, keys.components, trunk, derive_seed(config.seed, "encoder", name)
                )
                for name in keys.names
            ]
        return perceptions
