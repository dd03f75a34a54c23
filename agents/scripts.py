"""Agents without weights: a script, or a policy from another library, behind a sender or a receiver."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from refpop.agents.agent import Agent, Speaker
from refpop.agents.learners import Direct
from refpop.agents.perception import Percept, Perception
from refpop.agents.receivers import Receiver
from refpop.agents.senders import Choose, Sender, Utterance
from refpop.common.errors import InputError
from refpop.envs.actions import checked
from refpop.envs.channel import Channel

Indices = NDArray[np.int64]
Speak = Callable[[Indices], Any]  # items [B] to messages [B, L]
Point = Callable[[Indices, Indices], Any]  # messages [B, L] and candidate items [B, C] to positions [B]
Learn = Callable[[Any, Indices, NDArray[np.float32]], object]  # what it was shown, did and won
SURE = 1e4  # the logit of what a script says


class ItemIndices(Perception):
    """A script is told which item it is, and looks at that in its own way."""

    item_of_row: Tensor | None

    def __init__(self, item_of_row: ArrayLike | None = None) -> None:
        super().__init__(1)
        self.register_buffer(
            "item_of_row", None if item_of_row is None else torch.as_tensor(item_of_row), False
        )

    def forward(self, rows: Tensor) -> Percept:
        return Percept((rows if self.item_of_row is None else self.item_of_row[rows])[:, None])


class ScriptedSender(Sender):
    last: tuple[Any, Indices]  # what it was last shown, and did

    def __init__(self, speak: Speak, channel: Channel) -> None:
        super().__init__()
        self.speak, self.channel = speak, channel

    def forward(self, features: Tensor, choose: Choose) -> Utterance:
        channel, items = self.channel, features[:, 0].cpu().numpy()
        said = checked(self.speak(items), (len(items), channel.max_length), channel.vocab_size, "a message")
        self.last = items, said
        symbols = channel.as_vectors(torch.from_numpy(said).to(features.device))
        return Utterance(symbols, SURE * symbols)


class ScriptedReceiver(Receiver):
    """Its choice scores 1 and the other candidates 0, so a game's cost tells no more than its reward."""

    scripted = True
    last: tuple[Any, Indices]

    def __init__(self, point: Point) -> None:
        super().__init__()
        self.point = point

    def rate(self, message: Tensor, features: Tensor, slots: Tensor) -> Tensor:
        heard, shown = message.argmax(-1).cpu().numpy(), features[:, 0][slots].cpu().numpy()
        choices = torch.from_numpy(
            checked(self.point(heard, shown), shown.shape[:1], shown.shape[1], "a choice")
        )
        self.last = (heard, shown), choices.numpy()
        return torch.nn.functional.one_hot(choices, shown.shape[1]).float().to(slots.device)


def scripted_agent(
    name: str,
    channel: Channel,
    *,
    speak: Speak | None = None,
    point: Point | None = None,
    learn: Learn | None = None,
    item_of_row: ArrayLike | None = None,
) -> Agent:
    """`speak(items)` gives each item a message, and `point(messages, candidates)` each game a position.

    Both take and give NumPy arrays of integers. No gradient passes through them, so a sender learns to
    address `point` from the reward alone. After each batch of training, `learn(shown, actions, rewards)` is
    told how it went: `shown` is the items for `speak`, and the pair (messages, candidates) for `point`.
    """
    if not (speak or point):
        raise InputError(f"agent '{name}' has no role; give speak, point or both")
    if channel.continuous:
        raise InputError(f"'{name}' plays with symbols, and this channel is continuous")
    sender = ScriptedSender(speak, channel) if speak else None
    receiver = ScriptedReceiver(point) if point else None

    def on_rewards(role: str, rewards: Tensor) -> None:
        if learn and (script := sender if role == "sender" else receiver):
            learn(*script.last, rewards.cpu().numpy())

    return Agent(
        name,
        ItemIndices(item_of_row),
        channel,
        Speaker(sender, Direct()) if sender else None,
        receiver,
        on_rewards=on_rewards if learn else None,
        encoder_kind="script",
    )
