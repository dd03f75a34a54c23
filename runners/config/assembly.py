"""From a config's parts to objects. This is the one place where a component's name becomes a class."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from refpop.agents.agent import Agent, Speaker
from refpop.agents.concept_senders import LatentAttentionSender, OneSymbolSender
from refpop.agents.encoders.base import Body, Encoder
from refpop.agents.encoders.concept_whitening import ConceptWhitening
from refpop.agents.encoders.convnet import ConvNet
from refpop.agents.encoders.protopnet import ProtoPNet
from refpop.agents.encoders.published import PublishedConvNet, PublishedProtoPNet, PublishedWhitening
from refpop.agents.layers import GRUCell
from refpop.agents.learners import Direct, Gumbel, Learner, Reinforce
from refpop.agents.listener_model import ListenerModel
from refpop.agents.lstm import LSTMCell
from refpop.agents.receivers import Receiver, RecurrentReceiver
from refpop.agents.senders import RecurrentSender, Sender
from refpop.agents.transformers import TransformerReceiver, TransformerSender
from refpop.common.hardware import initialising
from refpop.common.seeds import derive_seed
from refpop.envs.channel import Channel
from refpop.populations.language import Metric
from refpop.runners.callbacks import Callback
from refpop.runners.config.own_parts import code_digest, load_part, short_name
from refpop.runners.config.schema import AgentKeys, Config
from refpop.runners.config.sections import Component, OwnPart

Registry = dict[str, Callable[..., Any]]
ENCODERS: Registry = {"convnet": ConvNet, "protopnet": ProtoPNet, "concept_whitening": ConceptWhitening}
PUBLISHED_ENCODERS: Registry = {
    "convnet": PublishedConvNet,
    "protopnet": PublishedProtoPNet,
    "concept_whitening": PublishedWhitening,
}
CELLS = {"lstm": LSTMCell, "gru": GRUCell}
SENDERS: Registry = {name: partial(RecurrentSender, cell=cell) for name, cell in CELLS.items()} | {
    "transformer": TransformerSender,
    "lsa": LatentAttentionSender,
    "one_symbol": OneSymbolSender,
}
RECEIVERS: Registry = {name: partial(RecurrentReceiver, cell=cell) for name, cell in CELLS.items()}
RECEIVERS["transformer"] = TransformerReceiver
LEARNERS: Registry = {"gumbel": Gumbel, "reinforce": Reinforce}


def _kind(part: Component, registry: Registry, base: type) -> Callable[..., Any]:
    if isinstance(part, OwnPart):
        own: Callable[..., Any] = load_part(part.type, base.__name__.lower(), base)
        return own
    return registry[part.type]


def encoder_builder(part: Component, classes: int) -> Callable[[Body], Encoder]:
    options = part.options
    published = not isinstance(part, OwnPart) and options.pop("published")
    kind = _kind(part, PUBLISHED_ENCODERS if published else ENCODERS, Encoder)
    return lambda body: kind(body, classes, **options)


def encoder_recipe(part: Component) -> object:
    """All that a cached encoder depends on, besides its inputs and its seed."""
    return part.model_dump(), code_digest(part.type) if isinstance(part, OwnPart) else None


def reads_concepts(keys: AgentKeys) -> bool:
    return "sender" in keys.roles and getattr(_kind(keys.sender, SENDERS, Sender), "reads_concepts", False)


def make_channel(config: Config) -> Channel:
    game = config.game
    variable = game.variable_length and not game.continuous
    return Channel(game.vocab_size, game.max_length, variable, game.noise, game.continuous)


def make_agent(
    config: Config, name: str, keys: AgentKeys, table: Tensor, concepts: int = 0, born: int = 0
) -> Agent:
    """An untrained agent that sees `table`, whose last `concepts` columns are z', on that table's device."""
    channel, width, places = make_channel(config), table.shape[1] - concepts, config.places
    identity = (name, born) if born else (name,)
    speaker = receiver = None
    if "sender" in keys.roles:
        with initialising(derive_seed(config.seed, "sender", *identity)):
            options = keys.sender.options | ({"concepts": concepts} if concepts else {})
            sender = _kind(keys.sender, SENDERS, Sender)(width, channel, **options)
            learner = _kind(keys.learner, LEARNERS, Learner)(**keys.learner.options)
            told_among = len(places) if keys.listener_model == "told" else 0
            model = ListenerModel(table.shape[1], channel, told_among) if keys.listener_model else None
            speaker = Speaker(sender, Direct() if channel.continuous else learner, model).to(table.device)
    if "receiver" in keys.roles:
        with initialising(derive_seed(config.seed, "receiver", *identity)):
            kind = _kind(keys.receiver, RECEIVERS, Receiver)
            receiver = kind(width, channel, **keys.receiver.options).to(table.device)
    rate, encoder = keys.learning_rate or config.train.learning_rate, short_name(keys.encoder.type)
    return Agent(
        name,
        places[name],
        encoder,
        table,
        channel,
        speaker,
        receiver,
        rate,
        keys.update_probability,
        concepts,
    )


def make_metrics(config: Config) -> dict[str, Metric]:
    return {
        short_name(part.type): partial(load_part(part.type, "metrics"), **part.options)
        for part in config.metrics
    }


def make_callbacks(config: Config) -> list[Callback]:
    """Python callers may pass one that they have already built."""
    return [
        built
        if isinstance(built := load_part(part.type, "callbacks"), Callback)
        else load_part(part.type, "callbacks", Callback)(**part.options)
        for part in config.callbacks
    ]
