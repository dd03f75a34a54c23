"""The other player, for envs in which the user trains only one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from refpop.envs.observations import Observed


@dataclass(frozen=True)
class Partner:
    """A player that acts on a whole batch at once. Any other callable is called once for each game.

    Args:
        act: a batch of observations to a batch of actions.
        observations: what it sees, if that is not what the env would show its role.
        settings: defaults for the env's arguments, such as the vocabulary that it was trained with.
        role: `sender` or `receiver`, if it can play only one.
        learn: in a population's training, is given each batch's observations, actions and rewards.
    """

    act: Callable[[Any], Any]
    observations: Observed = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    role: str | None = None
    learn: Callable[[Any, Any, Any], object] | None = None


AnyPartner = Partner | Callable[[Any], Any]


def as_partner(player: AnyPartner) -> Partner:
    return player if isinstance(player, Partner) else Partner(partial(_one_game_at_a_time, player))


def unbatch(observations: Any, game: int) -> Any:
    if isinstance(observations, dict):
        return {key: values[game] for key, values in observations.items()}
    return observations[game]


def _one_game_at_a_time(player: Callable[[Any], Any], observations: Any) -> list[Any]:
    games = len(observations["message"] if isinstance(observations, dict) else observations)
    return [player(unbatch(observations, game)) for game in range(games)]
