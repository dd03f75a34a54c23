"""The other player, for envs in which the user trains only one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refpop.datasets.imageset import ImageSet, Indices
from refpop.envs.channel import Channel
from refpop.envs.observations import Observed


@dataclass(frozen=True)
class Partner:
    """A player that acts on a whole batch at once. Any other callable is called once for each game.

    Args:
        act: a batch of observations to a batch of actions.
        observations: what it sees, if that is not what the env would show its role.
        settings: defaults for the env's arguments, such as the vocabulary that it was trained with.
        role: `sender` or `receiver`, if it can play only one.
    """

    act: Callable[[Any], Any]
    observations: Observed = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    role: str | None = None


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


def scripted_code(images: ImageSet, channel: Channel) -> Indices:
    """[N, L]: a message for each image, spelling out its attributes in order or, lacking those, its class.

    Each value is a number written with the symbols from 1 up. What does not fit in the message is dropped.
    """
    factors = [images.labels] if images.factors is None else images.factors.T
    base, digits = channel.vocab_size - 1, []
    for values in factors:
        for _ in range(channel.max_length):
            values, digit = np.divmod(values, base)
            digits.append(digit + 1)
            if not values.any():
                break
    code = np.stack(digits[: channel.max_length], axis=1)
    return np.pad(code, ((0, 0), (0, channel.max_length - code.shape[1])))


def scripted_partner(role: str, images: ImageSet, channel: Channel) -> Partner:
    """As sender it says the target's code. As receiver it picks the code that shares most symbols."""
    return Partner(_recite if role == "sender" else _best_match, scripted_code(images, channel), role=role)


def _recite(codes: NDArray[np.float32]) -> Indices:
    return codes.astype(np.int64)


def _best_match(observations: Mapping[str, NDArray[Any]]) -> Indices:
    same = observations["candidates"] == observations["message"].astype(np.float32)[:, None]
    return np.asarray(np.einsum("bcl->bc", same.view(np.uint8)).argmax(1))
