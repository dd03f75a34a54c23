"""What a game gives the adapters. They know nothing else of it, not even its roles' names."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from gymnasium.spaces import Box, Space


class Spaces(NamedTuple):
    """One role's, for one game."""

    observation: Space[Any]
    action: Space[Any]


class Game(Protocol):
    """An env's `game`: its settings and its images."""

    def check(self, role: str, action: Any, *batch: int) -> Any:
        """The action as an array, or an `InputError`. It changes nothing."""

    def blank(self, role: str) -> Any:
        """The observation of zeros that a player gets when it has no game."""


class Interaction(Protocol):
    """One game under way, of any number of turns."""

    @property
    def players(self) -> Sequence[str]: ...

    @property
    def turn(self) -> str | None:
        """The agent that acts next, or None when the game is over."""


class Episode(Protocol):
    """For PettingZoo: rounds in which groups of agents each play one game."""

    @property
    def game(self) -> Game: ...

    @property
    def roles(self) -> Mapping[str, str]:
        """Each agent's role."""

    @property
    def interactions(self) -> Sequence[Interaction]:
        """This round's games, or none when the episode is over."""

    def spaces(self, role: str) -> Spaces: ...

    def reset(self, seed: int | None) -> None:
        """Deal the first round. Without a seed, the random numbers go on from where they were."""

    def next_round(self) -> None: ...

    def act(self, interaction: Any, action: Any) -> float:
        """Play the checked action of the agent whose turn it is. All its players earn what is returned."""

    def observe(self, agent: str) -> Any: ...

    def info(self, agent: str) -> dict[str, Any]: ...

    def state_space(self) -> Box: ...

    def state(self) -> Any: ...

    def render(self, mode: str) -> Any: ...


class EpisodeBatch(Protocol):
    """For Gymnasium: `count` episodes of one role, which begin and end together."""

    role: str
    count: int

    @property
    def game(self) -> Game: ...

    def spaces(self, role: str) -> Spaces: ...

    def begin(self, seed: int | None) -> Any:
        """The first observations. Without a seed, the random numbers go on from where they were."""

    def play(self, actions: Any) -> tuple[Any | None, Any]:
        """For checked actions: the next observations, or None at the end, and the rewards."""

    def render(self, mode: str, index: int) -> Any: ...
