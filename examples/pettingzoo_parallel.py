"""The Parallel env with a hand-made language: the sender names the colour, and the receiver looks for it."""

import pettingzoo

import refpop.envs  # noqa: F401

COLOURS = slice(5, 11)  # where the scenes' attributes hold the colour

env = pettingzoo.make("parallel", "refpop/referential-v0", max_length=1, rounds=500)
observations, infos = env.reset(seed=0)
wins = 0
while env.agents:
    if infos["sender_0"]["acts"]:
        actions = {"sender_0": [1 + observations["sender_0"][COLOURS].argmax()]}
    else:
        seen = observations["receiver_0"]
        actions = {"receiver_0": seen["candidates"][:, COLOURS][:, seen["message"][0] - 1].argmax()}
    observations, rewards, terminations, truncations, infos = env.step(actions)
    wins += rewards["receiver_0"]
print(f"accuracy {wins / 500:.2f}")
