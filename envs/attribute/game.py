"""What all attribute envs share: their settings, their spaces, and episodes under way."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from refpop.common.errors import InputError, suggest
from refpop.datasets.attributes import with_attributes
from refpop.datasets.imageset import ImageSet, Indices
from refpop.envs.actions import checked
from refpop.envs.adapters.protocols import Spaces
from refpop.envs.attribute.rules import AttributeGame, Floats, hard_attributes
from refpop.envs.images import Data, choose_images
from refpop.envs.observations import Observed, by_role, make_observer
from refpop.envs.rendering import present, render_game

ROLES = ("speaker", "listener")


class AttributeSetup:
    """The keyword arguments of every attribute env.

    Args:
        data: an image folder with attribute labels, an `ImageSet`, or None for the drawn scenes.
        split: `train`, `val` or `test`. Each has its own listeners, from the same clusters.
        scores: a table of attribute scores in 0..1 with a row for each image, or a function from the
            `ImageSet` to one; or one for each of `{"speaker": ..., "listener": ...}`. By default the labels.
        games: in an episode, all with one listener.
        by, clusters, per_cluster, hard_share: the listeners, as in the config.
        population_seed: draws the clusters and their listeners.
    """

    def __init__(
        self,
        *,
        data: Data = None,
        split: str = "train",
        scores: Observed | Mapping[str, Observed] = None,
        games: int = 20,
        by: Literal["random", "type"] = "random",
        clusters: int = 25,
        per_cluster: int = 100,
        hard_share: float = 0.9,
        population_seed: int = 0,
    ) -> None:
        given = by_role("scores", scores, ROLES)
        for name in {each for each in given.values() if isinstance(each, str | Path)} - {"attributes"}:
            raise InputError(f"scores: give a table or a function that makes one, not the name '{name}'")
        if by not in ("random", "type"):
            raise InputError(f"by: '{by}' is unknown; {suggest(by, ('random', 'type'))}")
        if min(games, clusters, per_cluster) < 1 or not 0 <= hard_share <= 1:
            raise InputError(
                "games, clusters and per_cluster must each be 1 or more, and hard_share from 0 to 1"
            )
        images = choose_images(data, split, given.values(), needed=2)
        images = with_attributes(images, None if isinstance(data, ImageSet) else data)
        labels = np.nan_to_num(np.asarray(images.attributes))
        tables = [
            labels if given[role] is None else make_observer(given[role], images, 1).table for role in ROLES
        ]
        if any(table.shape != labels.shape or table.min() < 0 or table.max() > 1 for table in tables):
            raise InputError(f"scores: a table needs the shape {labels.shape}, and values from 0 to 1")
        hard = hard_attributes(images.attribute_names, by, clusters, hard_share, population_seed)
        self.rules = AttributeGame(images, split, tables[0], tables[1], hard, per_cluster, population_seed)
        self.images, self.games, self.attributes = images, games, self.rules.attributes

    def blank(self, role: str) -> dict[str, Floats]:
        zeros = np.zeros(self.attributes, np.float32)
        if role == "speaker":
            return {"difference": zeros, "last_game": zeros.copy()}
        return {"message": zeros, "view": np.zeros(1, np.float32)}

    def check(self, role: str, action: Any, *batch: int) -> Indices:
        if role == "speaker":
            return checked(action, batch, self.attributes, "an attribute")
        return checked(action, batch, 2, "a choice")


class AttributeEpisodes:
    """`count` episodes, played a game at a time."""

    def __init__(self, game: AttributeSetup, count: int) -> None:
        if count < 1:
            raise InputError("num_envs must be 1 or more")
        self.game, self.count = game, count
        self._rng = np.random.default_rng()
        self.number = game.games
        self._shown: tuple[Any, ...] = ()

    def spaces(self, role: str) -> Spaces:
        size = self.game.attributes
        if role == "speaker":
            seen = Dict({key: Box(-1, 1, (size,)) for key in ("difference", "last_game")})
            return Spaces(seen, Discrete(size))
        return Spaces(Dict(message=Box(-1, 1, (size,)), view=Box(-1, 1, (1,))), Discrete(2))

    def start(self, seed: int | None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.episodes, self.number = self.game.rules.deal(self.count, self.game.games, self._rng), 0
        self._last: tuple[Indices, Floats] | None = None
        if seed is not None or not self._shown:
            self.show(None, None)

    def speakers_view(self) -> dict[str, Floats]:
        last_game = np.zeros((self.count, self.game.attributes), np.float32)
        if self._last:
            last_game[np.arange(self.count), self._last[0]] = self._last[1]
        return {"difference": self.game.rules.differences(self.episodes, self.number), "last_game": last_game}

    def show(self, attribute: Indices | None, choice: Indices | None) -> None:
        self._shown = self.episodes, self.number, attribute, choice

    def finish_game(self, attribute: Indices, choice: Indices, rewards: Floats) -> None:
        self.show(attribute, choice)
        self._last, self.number = (attribute, rewards), self.number + 1

    def render(self, mode: str, index: int) -> Any:
        """The latest game in which anyone acted."""
        episodes, number, attribute, choice = self._shown
        images, position = self.game.images, int(episodes.position[number, index])
        pair = [images.pictures[image[number, index]] for image in (episodes.target, episodes.confounder)]
        said = "(not yet spoken)" if attribute is None else images.attribute_names[attribute[index]]
        picked = None if choice is None else int(choice[index])
        return present(mode, [render_game(mode, pair[:: 1 - 2 * position], position, said, picked)])
