"""Two senders and three receivers take turns, acting at random."""

import pettingzoo

import refpop.envs  # noqa: F401

env = pettingzoo.make("aec", "refpop/referential-v0", senders=2, receivers=3, render_mode="ansi")
env.reset(seed=0)
earned = dict.fromkeys(env.agents, 0.0)
for agent in env.agent_iter():
    observation, reward, terminated, truncated, info = env.last()
    earned[agent] += reward
    env.step(None if terminated else env.action_space(agent).sample())
print(env.render())
print(earned)
