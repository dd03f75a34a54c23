"""Stable-Baselines3's vector interface, for any game."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from refpop.common.errors import InputError


class BatchedVecEnv(VecEnv):
    """Any of our Gymnasium vector envs as SB3 wants it. It reports episodes like a `VecMonitor`."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        if env.metadata.get("autoreset_mode") is not AutoresetMode.SAME_STEP:
            raise InputError("autoreset_mode: Stable-Baselines3 needs SAME_STEP, the default; leave it out")
        self.env, num_envs = env, env.num_envs
        super().__init__(num_envs, env.single_observation_space, env.single_action_space)
        self._returns, self._length, self._began = np.zeros(num_envs), 0, time.time()

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._returns[:], self._length = 0, 0
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, over, _, info = self.env.step(self._actions)
        self._returns += rewards
        self._length += 1
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in range(self.num_envs)]
        if over[0]:
            seconds = time.time() - self._began
            for each, final, total in zip(infos, info["final_obs"], self._returns.tolist(), strict=True):
                each["terminal_observation"] = final.copy()
                each["episode"] = {"r": total, "l": self._length, "t": seconds}
            self._returns[:], self._length = 0, 0
        return observations, rewards.astype(np.float32), over, infos

    def get_images(self) -> Sequence[Any]:
        return self.env.render() or [None] * self.num_envs

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]
