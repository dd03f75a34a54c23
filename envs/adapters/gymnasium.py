"""Gymnasium's single and vector interfaces, for any game."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array

from refpop.common.errors import InputError
from refpop.envs.adapters.protocols import EpisodeBatch
from refpop.envs.adapters.seeding import Seeding
from refpop.envs.partners import unbatch
from refpop.envs.rendering import RENDER_FPS, RENDER_MODES, check_render_mode


class SingleAdapter(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(self, episodes: EpisodeBatch, render_mode: str | None) -> None:
        self.render_mode = check_render_mode(render_mode)
        self._episodes, self.game, self._seeding = episodes, episodes.game, Seeding()
        self.observation_space, self.action_space = episodes.spaces(episodes.role)
        self._has_reset = self._under_way = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations = self._episodes.begin(self._seeding.at_reset(seed))
        self._has_reset = self._under_way = True
        return unbatch(observations, 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _require(self._under_way)
        observations, rewards = self._episodes.play(self.game.check(self._episodes.role, action)[None])
        self._under_way = observations is not None
        if self.render_mode == "human":
            self.render()
        observation = unbatch(observations, 0) if self._under_way else self.game.blank(self._episodes.role)
        return observation, float(rewards[0]), not self._under_way, False, {}

    def render(self) -> Any:
        _require(self._has_reset)
        return self._episodes.render(self.render_mode, 0) if self.render_mode else None


class VectorAdapter(VectorEnv[Any, Any, Any]):
    """Copies whose episodes begin and end together, in any of Gymnasium's autoreset modes."""

    metadata = {**SingleAdapter.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self, episodes: EpisodeBatch, render_mode: str | None, autoreset_mode: AutoresetMode | str
    ) -> None:
        self.num_envs, self.render_mode = episodes.count, check_render_mode(render_mode)
        self.autoreset_mode = _check_autoreset_mode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self._episodes, self.game, self._seeding = episodes, episodes.game, Seeding()
        self.single_observation_space, self.single_action_space = episodes.spaces(episodes.role)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._has_reset = self._under_way = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options and not np.all(options.get("reset_mask", True)):
            raise InputError("reset_mask: this env's episodes begin and end together, so reset all or none")
        super().reset(seed=seed)
        return self._begin(seed), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._under_way:
            _require(self._has_reset and self.autoreset_mode is AutoresetMode.NEXT_STEP)
            none = np.zeros(self.num_envs, bool)
            return self._begin(None), np.zeros(self.num_envs), none, none.copy(), {}
        observations, rewards = self._episodes.play(
            self.game.check(self._episodes.role, actions, self.num_envs)
        )
        self._under_way = observations is not None
        over, infos = np.full(self.num_envs, not self._under_way), {}
        if not self._under_way and self.autoreset_mode is AutoresetMode.SAME_STEP:
            final = np.empty(self.num_envs, object)
            final.fill(self.game.blank(self._episodes.role))
            infos = {
                "final_obs": final,
                "_final_obs": over.copy(),
                "final_info": {},
                "_final_info": over.copy(),
            }
            observations = self._begin(None)
        elif not self._under_way:
            observations = create_empty_array(self.single_observation_space, self.num_envs, np.zeros)
        if self.render_mode == "human":
            self._episodes.render("human", 0)
        return observations, rewards.astype(np.float64), over, np.zeros_like(over), infos

    def _begin(self, seed: int | None) -> Any:
        observations = self._episodes.begin(self._seeding.at_reset(seed))
        self._has_reset = self._under_way = True
        return observations

    def render(self) -> tuple[Any, ...] | None:
        _require(self._has_reset)
        if self.render_mode is None or self.render_mode == "human":
            return None
        return tuple(self._episodes.render(self.render_mode, index) for index in range(self.num_envs))


def _check_autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given in (mode, mode.value, mode.name):
            return mode
    raise InputError(
        f"autoreset_mode: '{given}' is unknown; choose from {', '.join(AutoresetMode.__members__)}"
    )


def _require(under_way: bool) -> None:
    if not under_way:
        raise ResetNeeded("no episode is under way; call reset() first")
