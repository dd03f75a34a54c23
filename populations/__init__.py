"""Games, who plays whom, the trainer and evaluation: refpop as a library.

Each name is imported when it is first used, so that importing a light module from here loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refpop.agents.agent import Agent as Agent
    from refpop.agents.learners import Gumbel as Gumbel
    from refpop.agents.learners import Reinforce as Reinforce
    from refpop.agents.perception import Network as Network
    from refpop.agents.scripts import scripted_agent as scripted_agent
    from refpop.envs.channel import Channel as Channel
    from refpop.populations.games.base import Game as Game
    from refpop.populations.games.base import Outcome as Outcome
    from refpop.populations.games.discrimination import Discrimination as Discrimination
    from refpop.populations.items import Items as Items
    from refpop.populations.rounds import Training as Training
    from refpop.populations.schedule import Schedule as Schedule
    from refpop.populations.training import Trainer as Trainer

_MODULES = {
    "Agent": "agents.agent",
    "Channel": "envs.channel",
    "Discrimination": "populations.games.discrimination",
    "Game": "populations.games.base",
    "Gumbel": "agents.learners",
    "Items": "populations.items",
    "Network": "agents.perception",
    "Outcome": "populations.games.base",
    "Reinforce": "agents.learners",
    "Schedule": "populations.schedule",
    "Trainer": "populations.training",
    "Training": "populations.rounds",
    "scripted_agent": "agents.scripts",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"refpop.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
