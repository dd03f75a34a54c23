"""An env's partner as an agent without weights. It is shown what an env would show it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refpop.agents.agent import Agent
from refpop.agents.encoders.features import Features, Values
from refpop.agents.scripts import scripted_agent
from refpop.common.errors import InputError
from refpop.datasets.imageset import Indices
from refpop.datasets.views import Views
from refpop.envs.channel import Channel
from refpop.envs.images import refuse_seen
from refpop.envs.observations import Observer, make_observer
from refpop.envs.partners import Partner, as_partner
from refpop.runners.config.parts import Part

IMAGE_SIZE = 48


def guest(name: str, partner: Partner, role: str, views: Views, channel: Channel) -> Agent:
    if partner.role not in (None, role):
        raise InputError(f"'{name}' is a {partner.role}, and a {role} is needed here")
    for key in ("vocab_size", "max_length", "variable_length"):
        if (known := partner.settings.get(key, value := getattr(channel, key))) != value:
            raise InputError(f"{key}: '{name}' was trained with {known}, and this game has {value}")
    refuse_seen(partner.observations, views.images, "test")
    observe = make_observer(partner.observations, views.images, IMAGE_SIZE)

    def shown(given: Any) -> Any:
        return observe(given) if role == "sender" else {"message": given[0], "candidates": observe(given[1])}

    def learn(given: Any, actions: Indices, rewards: Values) -> None:
        if partner.learn:
            partner.learn(shown(given), actions, rewards)

    return scripted_agent(
        name,
        channel,
        speak=(lambda items: partner.act(shown(items))) if role == "sender" else None,
        point=(lambda *given: partner.act(shown(given))) if role == "receiver" else None,
        learn=learn if partner.learn else None,
        item_of_row=views.image_of_row,
    )


@dataclass(eq=False, kw_only=True)
class Observations(Features):
    """What a config's `player` is shown stands in for its z, in the metrics."""

    part: Part

    @cached_property
    def partner(self) -> Partner:
        player = self.part.load()
        if isinstance(player, type) or not (isinstance(player, Partner) or callable(player)):
            raise InputError(
                f"player: '{self.part.type}' should be a function or a Partner, such as "
                "policy_partner(model). One that was passed from Python is known only to that process; "
                "name it as module:name to keep it"
            )
        return player if isinstance(player, Partner) else as_partner(self.part.bound())

    @property
    def key(self) -> object:
        return self.part.type

    def raw(self, rows: Indices) -> Values:
        return self._observer(self.views.image_of_row[rows]).reshape(len(rows), -1).astype(np.float32)

    def neutral(self, rows: Indices) -> Values:
        return self.raw(rows)

    @cached_property
    def _observer(self) -> Observer:
        return make_observer(self.partner.observations, self.views.images, IMAGE_SIZE)
