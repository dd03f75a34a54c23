"""The env through TorchRL's PettingZoo wrapper. Needs `pip install torchrl`."""

import pettingzoo
from torchrl.envs import PettingZooWrapper, check_env_specs

import refpop.envs  # noqa: F401

game = pettingzoo.make("aec", "refpop/referential-v0", rounds=300)
env = PettingZooWrapper(game, use_mask=True, categorical_actions=True)
check_env_specs(env)
rollout = env.rollout(600)
print(f"random play: accuracy {rollout['next', 'receiver_0', 'reward'].sum() / 300:.2f}")
