"""For Stable-Baselines3: a batched env, a policy that can point, and policies as partners."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import BasePolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn
from torch import Tensor, nn

from refpop.common.errors import InputError
from refpop.envs.observations import Observed
from refpop.envs.partners import Partner
from refpop.envs.solo import SoloVectorEnv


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


class SoloVecEnv(BatchedVecEnv):
    """One role of the referential game, with the arguments of `SoloVectorEnv`."""

    def __init__(self, role: str, num_envs: int = 256, **arguments: Any) -> None:
        super().__init__(SoloVectorEnv(role, num_envs, **arguments))


class PointerScores(BaseFeaturesExtractor):
    """One score for each candidate: the product of the message's embedding with the candidate's."""

    def __init__(self, observation_space: spaces.Dict, hidden: int = 64) -> None:
        message, candidates = observation_space["message"], observation_space["candidates"]
        if not isinstance(message, spaces.MultiDiscrete) or not isinstance(candidates, spaces.Box):
            raise TypeError("PointerPolicy needs a receiver's observation space")
        super().__init__(observation_space, features_dim=candidates.shape[0])
        self.pixels = len(candidates.shape) == 4
        self.read = nn.Sequential(
            nn.Linear(int(message.nvec.sum()), hidden), nn.ReLU(), nn.Linear(hidden, hidden)
        )
        self.see = _convolutions(hidden) if self.pixels else nn.Linear(candidates.shape[1], hidden)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        # SB3 has made the message one-hot, but does not take a stack of images for images.
        candidates = observations["candidates"].flatten(0, 1)
        if self.pixels:
            candidates = (candidates / 64 - 1).permute(0, 3, 1, 2)
        keys = self.see(candidates).unflatten(0, (-1, self.features_dim))
        scores: Tensor = (keys * self.read(observations["message"])[:, None]).sum(-1)
        return scores


def _convolutions(hidden: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 4), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, hidden, 3, 2, 1), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.LayerNorm(hidden), nn.Linear(hidden, hidden)),
    )


class _ScoresAsLogits(CategoricalDistribution):
    def proba_distribution_net(self, latent_dim: int) -> nn.Module:
        return nn.Identity()


class PointerPolicy(MultiInputActorCriticPolicy):
    """A receiver for PPO or A2C that treats every position alike, which SB3's own policies cannot."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        ours: dict[str, Any] = {
            "features_extractor_class": PointerScores,
            "net_arch": {"pi": [], "vf": [32]},
            "ortho_init": False,
        }
        super().__init__(*arguments, **(ours | options))

    def _build(self, lr_schedule: Schedule) -> None:
        self.action_dist = _ScoresAsLogits(self.features_dim)
        super()._build(lr_schedule)


def policy_partner(
    model: BaseAlgorithm | BasePolicy, observations: Observed = None, deterministic: bool = True
) -> Partner:
    """An SB3 model as a partner. It plays with whatever weights the model has at the time."""
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    listening = isinstance(policy.observation_space, spaces.Dict)
    message: Any = policy.observation_space["message"] if listening else policy.action_space  # type: ignore[index]
    settings = {"vocab_size": int(message.nvec[0]), "max_length": len(message.nvec)}
    return Partner(
        partial(_predict, policy, deterministic),
        observations,
        settings,
        "receiver" if listening else "sender",
    )


def _predict(policy: BasePolicy, deterministic: bool, observations: Any) -> Any:
    return policy.predict(observations, deterministic=deterministic)[0]
