"""For Stable-Baselines3: a batched env, a policy that can point, and policies as partners."""

from functools import partial
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import BasePolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from refpop.envs.adapters.sb3 import BatchedVecEnv
from refpop.envs.observations import Observed
from refpop.envs.partners import Partner
from refpop.envs.referential.solo import SoloVectorEnv

__all__ = ["BatchedVecEnv", "PointerPolicy", "PointerScores", "SoloVecEnv", "policy_partner"]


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
