"""SuperSuit's route into Stable-Baselines3: one policy plays both roles, and finds words for five shapes."""

import pettingzoo
import supersuit
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecMonitor

from refpop.envs.wrappers import equal_spaces

game = {"distractors": 1, "max_length": 1, "observations": lambda scenes: scenes.attributes[:, :5]}
env = pettingzoo.make("parallel", "refpop/referential-v0", senders=16, receivers=16, rounds=1, **game)
env = supersuit.pettingzoo_env_to_vec_env_v1(equal_spaces(env))
env = supersuit.concat_vec_envs_v1(env, 2, base_class="stable_baselines3")
env.venv.reset(seed=0)  # SuperSuit cannot take PPO's own `seed`
set_random_seed(0)
model = PPO("MlpPolicy", VecMonitor(env), 5e-3, n_steps=16, batch_size=512, n_epochs=6).learn(40_000)
print(f"chance 0.50, accuracy {evaluate_policy(model, model.env, n_eval_episodes=2000)[0]:.2f}")
